# The sanitizers try a sample of the cuts.
test('integrity-power-cuts',
     executable('test-integrity-power-cuts', 'test_power_cuts.c',
                dependencies: [target_dep, memory_device_dep]),
     args: get_option('b_sanitize') == 'none' ? [] : ['7'], suite: 'sweeps', timeout: 120)
