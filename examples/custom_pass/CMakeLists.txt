add_library(use_log1p MODULE use_log1p.cpp)
target_link_libraries(use_log1p PRIVATE tracefold::tracefold)
