# Writes one hash of the files SOURCES as the C++ header OUTPUT.
set(digest "")
foreach(path IN LISTS SOURCES)
  file(SHA256 ${path} one)
  string(SHA256 digest "${digest}${one}")
endforeach()
file(WRITE ${OUTPUT} "inline constexpr const char* kSourceDigest = \"${digest}\";\n")
