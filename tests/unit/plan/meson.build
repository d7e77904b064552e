foreach name : ['headroom', 'identity', 'luks_commit', 'fan_out', 'size', 'table']
  test(name,
       executable('test_' + name, 'test_' + name + '.c',
                  dependencies: [library_dep, small_volume_dep, memory_device_dep]),
       suite: 'plan')
endforeach
