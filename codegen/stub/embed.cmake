# Writes the files under ROOT as the C++ source OUTPUT, so that the compiler needs no data folder.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*)
set(entries "")
foreach(path IN LISTS paths)
  file(READ ${ROOT}/${path} contents)
  string(APPEND entries "    {\"${path}\", R\"embedded(${contents})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"stub/templates.h\"

std::span<const plait::codegen::Template> plait::codegen::all_templates() {
  static constexpr Template kTemplates[] = {
${entries}  };
  return kTemplates;
}
")
