small_pool_dep = declare_dependency(
  link_with: static_library('small-pool', 'small_pool.c', dependencies: target_dep),
  include_directories: include_directories('.'), dependencies: target_dep)

# The sanitizers try a sample of the cuts.
test('thin-power-cuts',
     executable('test-thin-power-cuts', 'test_power_cuts.c',
                dependencies: [small_pool_dep, memory_device_dep]),
     args: get_option('b_sanitize') == 'none' ? [] : ['7'], suite: 'sweeps', timeout: 120)
