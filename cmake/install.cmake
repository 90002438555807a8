# Installs the packages Plait and PlaitModel, which docs/cpp.md describes.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(Plait INTERFACE)
target_link_libraries(Plait INTERFACE plait_driver)
target_compile_features(Plait INTERFACE cxx_std_20)

get_property(layers GLOBAL PROPERTY PLAIT_LAYERS)
install(TARGETS Plait ${layers} EXPORT PlaitTargets
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/plait
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/plait TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Plait)
set(model_folder ${CMAKE_INSTALL_DATADIR}/cmake/PlaitModel)
configure_package_config_file(cmake/PlaitConfig.cmake.in package/PlaitConfig.cmake
                              INSTALL_DESTINATION ${package_folder} PATH_VARS model_folder)
write_basic_package_version_file(package/PlaitConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT PlaitTargets NAMESPACE Plait:: DESTINATION ${package_folder})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_folder})
install(DIRECTORY cmake/model/ DESTINATION ${model_folder})
