memory_device_dep = declare_dependency(
  link_with: static_library('memory-device', 'cut_store.c', 'memory_device.c',
                            dependencies: [block_dep, cmocka_dep]),
  dependencies: [block_dep, cmocka_dep])

foreach name : ['adapt', 'copy', 'cut_store', 'engine', 'metadata', 'meter']
  test('block-' + name,
       executable('test-' + name, 'test_' + name + '.c',
                  dependencies: [memory_device_dep, store_dep]))
endforeach
