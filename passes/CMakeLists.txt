tracefold_folder(passes HEADER tracefold_aten_header USES tracefold_matcher)

# A sanitizer's checks keep its loops from being vectorized, which Clang would warn of.
set_source_files_properties(common/layer.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
