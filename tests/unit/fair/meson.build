foreach name : ['flow', 'layer', 'policy']
  test('fair-' + name,
       executable('test-' + name, 'test_' + name + '.c',
                  dependencies: [memory_device_dep, export_dep]))
endforeach
