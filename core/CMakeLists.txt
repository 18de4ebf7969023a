tracefold_folder(core PUBLIC HEADER tracefold_aten_header USES nlohmann_json::nlohmann_json)
target_link_libraries(tracefold_core PRIVATE tracefold_minizip ZLIB::ZLIB)
