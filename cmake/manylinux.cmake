# The toolchain of the wheels: the usual Clang, with the glibc 2.28, libstdc++, LLVM and fmt that
# ./dev wheel installs from conda-forge.
cmake_path(SET prefix NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.venv/manylinux)
set(triple x86_64-conda-linux-gnu)

set(CMAKE_SYSROOT ${prefix}/${triple}/sysroot)
set(CMAKE_PREFIX_PATH ${prefix})
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${triple})
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN ${prefix})
endforeach()
# auditwheel follows this to the libraries that it bundles, and would otherwise take the system's.
set(CMAKE_INSTALL_RPATH ${prefix}/lib)
