hx_add_folders(hexcast_runtime . steps)

# Compiles the sources in `folder` once more, for one instruction set. No other object gets the flags that follow.
function(hx_add_kernel_set folder isa)
  set(target hexcast_${folder}_${isa})
  string(TOUPPER ${isa} upper_isa)
  add_library(${target} OBJECT)
  hx_add_folders(${target} ${folder})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} PRIVATE HX_ISA=${isa} HX_ISA_${upper_isa})
  # Only the multiply-adds that the source spells out are fused, so a result never depends on which tile held it.
  target_compile_options(${target} PRIVATE -ffp-contract=off ${ARGN})
  target_sources(hexcast_runtime PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

hx_add_kernel_set(kernels portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  hx_add_kernel_set(kernels avx2 ${avx2_flags})
  hx_add_kernel_set(kernels avx512 ${avx512_flags})
endif()
