find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)

tracefold_folder(runtime HEADER tracefold_aten_header USES tracefold_core DNNL::dnnl hwy::hwy)
