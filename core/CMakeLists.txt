tracefold_folder(core PUBLIC HEADER tracefold_aten_header USES nlohmann_json::nlohmann_json)
