test('files-pump', executable('test-pump', 'test_pump.c', dependencies: [files_dep, memory_device_dep]))
