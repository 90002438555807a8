# Most people meet these errors in the middle of a `pip install`, so each says what to install.
function(plait_lacks library package)
  message(FATAL_ERROR "Plait needs ${library}, which was not found. Install it (on Debian: "
                      "apt install ${package}), or add its prefix to CMAKE_PREFIX_PATH.")
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 9 CONFIG QUIET)
if(NOT fmt_FOUND)
  plait_lacks("fmt 9 or newer" libfmt-dev)
endif()

# LLVM's package matches one major version only, so ask for any and prefer the oldest supported.
file(GLOB llvm_prefixes /usr/lib/llvm-19 /usr/lib/llvm-[2-9][0-9])
find_package(LLVM CONFIG QUIET HINTS ${llvm_prefixes})
if(NOT LLVM_FOUND OR LLVM_VERSION_MAJOR LESS 19)
  # Or the next attempt would stay with the old one.
  unset(LLVM_DIR CACHE)
  plait_lacks("LLVM 19 or newer" llvm-19-dev)
endif()
if(LLVM_ENABLE_ZLIB AND NOT ZLIB_FOUND)
  plait_lacks("zlib for LLVM" zlib1g-dev)
endif()
if(LLVM_ENABLE_ZSTD AND NOT zstd_FOUND)
  plait_lacks("Zstandard for LLVM" libzstd-dev)
endif()
