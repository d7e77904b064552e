cmocka_dep = declare_dependency(dependencies: dependency('cmocka'),
                                include_directories: include_directories('.'))

subdir('work')
subdir('crypto')
subdir('block')
subdir('control')
subdir('vdo')
subdir('thin')
subdir('raid')
subdir('plan')
subdir('fair')
subdir('library')
subdir('files')
