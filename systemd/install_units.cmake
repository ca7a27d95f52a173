# Run when installing, as only then is the prefix known.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
get_filename_component(bindir "${bindir}" ABSOLUTE BASE_DIR "${prefix}")
get_filename_component(config_dir "${sysconfdir}/kcache" ABSOLUTE BASE_DIR "${prefix}")

function(install_unit template kind)
  file(READ "${CMAKE_CURRENT_LIST_DIR}/${template}" text)
  string(REPLACE "%BINDIR%" "${bindir}" text "${text}")
  string(REPLACE "%CONFIG%" "${config_dir}/kcached.toml" text "${text}")
  file(WRITE "$ENV{DESTDIR}${prefix}/lib/systemd/${kind}/kcached.service" "${text}")
endfunction()
install_unit(kcached.service.in system)
install_unit(kcached-user.service.in user)

if(NOT EXISTS "$ENV{DESTDIR}${config_dir}/kcached.toml")
  file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/kcached.toml" DESTINATION "${config_dir}")
endif()
