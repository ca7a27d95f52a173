install(FILES kcached.socket kcached-admin.socket DESTINATION lib/systemd/system)
install(FILES kcache.sysusers DESTINATION lib/sysusers.d RENAME kcache.conf)
install(CODE "set(bindir \"${CMAKE_INSTALL_BINDIR}\")\nset(sysconfdir \"${CMAKE_INSTALL_SYSCONFDIR}\")")
install(SCRIPT install_units.cmake)
