# `cmake --install`, and CPack's .deb and tarball.
#
# The programs find their parts by paths relative to themselves, so an installation has the build tree's layout and can
# be moved. That is also why GNUInstallDirs, with its lib64 and multiarch folders, is not used.

# Installs whatever a folder builds into bin/ or lib/. The tests build into those too, and so are passed over.
function(install_products folder)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
        get_target_property(type ${target} TYPE)
        if(type STREQUAL EXECUTABLE)
            get_target_property(place ${target} RUNTIME_OUTPUT_DIRECTORY)
        elseif(type MATCHES "^(SHARED|MODULE)_LIBRARY$")
            get_target_property(place ${target} LIBRARY_OUTPUT_DIRECTORY)
        else()
            continue()
        endif()
        cmake_path(RELATIVE_PATH place BASE_DIRECTORY ${PROJECT_BINARY_DIR})
        if(place MATCHES "^(bin|lib)(/|$)")
            install(TARGETS ${target} DESTINATION ${place})
        endif()
    endforeach()
    get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
    list(REMOVE_ITEM subfolders ${PROJECT_SOURCE_DIR}/tests)
    foreach(subfolder IN LISTS subfolders)
        install_products(${subfolder})
    endforeach()
endfunction()
install_products(${PROJECT_SOURCE_DIR})

# AMD installs ROCm where the loader does not look.
if(TARGET engine-native-hip)
    set_target_properties(engine-native-hip PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(FILES deploy/systemd/tensorwire-worker.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME tensorwire.conf)
install(FILES deploy/systemd/worker.env DESTINATION share/tensorwire)
foreach(program rpc-worker tensorwire)
    install(FILES docs/man/${program}.1 DESTINATION share/man/man1)
    install(FILES deploy/completion/${program}.bash DESTINATION share/bash-completion/completions RENAME ${program})
    install(FILES deploy/completion/${program}.zsh DESTINATION share/zsh/site-functions RENAME _${program})
    install(FILES deploy/completion/${program}.fish DESTINATION share/fish/vendor_completions.d)
endforeach()
install(FILES LICENSE README.md DESTINATION share/doc/tensorwire)
install(DIRECTORY docs DESTINATION share/doc/tensorwire PATTERN man EXCLUDE)

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The Tensorwire authors" CACHE STRING "The maintainer of the .deb, as NAME <ADDRESS>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "GPUs and CPUs of other machines as devices for llama.cpp")
set(CPACK_PACKAGE_DESCRIPTION "rpc-worker offers a machine's devices over an encrypted link, and tensorwire
starts an unmodified llama.cpp with them, so that one model's layers run across
several machines. They replace llama.cpp's rpc-server and its RPC backend.")
set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian/adapt.cmake)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
