keys_dep = declare_dependency(
  link_with: static_library('keys', 'budget.c', 'credentials.c', 'derive.c', 'headroom.c',
                            'key_file.c', 'steps.c',
                            dependencies: [crypto_dep, store_dep]),
  dependencies: [crypto_dep, store_dep])
