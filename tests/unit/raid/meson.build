small_array_dep = declare_dependency(
  link_with: static_library('small-array', 'metadata.c', 'volume.c', dependencies: format_dep),
  dependencies: format_dep)

test('raid-power-cut', executable('test-raid-power-cut', 'test_power_cut.c',
                                  dependencies: [small_array_dep, memory_device_dep]))
