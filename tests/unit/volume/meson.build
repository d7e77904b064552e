foreach name : ['headroom', 'identity', 'luks_commit', 'segments', 'size', 'table']
  test(name,
       executable('test_' + name, 'test_' + name + '.c',
                  dependencies: [volume_dep, small_volume_dep, memory_device_dep]),
       suite: 'volume')
endforeach
