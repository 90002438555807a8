find_package(HailoRT REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(stub_model PRIVATE HailoRT::libhailort Threads::Threads)
