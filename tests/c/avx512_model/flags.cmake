# Replaces the flags of the kernel sets beyond AVX2, so that their sources compile against model.h.
set(model_flags "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/model.h" -Wno-psabi -fno-strict-aliasing)
set(avxvnni_flags ${model_flags} -DMODEL_AVXVNNI)
foreach(flags avx512_flags avx512vnni_flags avx512bf16_flags)
  set(${flags} ${model_flags})
endforeach()
set_source_files_properties(isa.c TARGET_DIRECTORY hexcast_runtime PROPERTIES COMPILE_DEFINITIONS HX_MODELS_AVX512)
