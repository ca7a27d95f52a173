install(FILES man/cachectl.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES man/kcached.8 DESTINATION "${CMAKE_INSTALL_MANDIR}/man8")
foreach(program cachectl kcached)
  install(FILES completions/kcache.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions"
    RENAME ${program})
endforeach()
install(FILES completions/kcache.zsh DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/site-functions" RENAME _kcache)
