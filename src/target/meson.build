target_dep = declare_dependency(
  link_with: static_library('target', 'blank.c', 'crypt.c', 'linear.c', 'segments.c',
    dependencies: [block_dep, crypto_dep]),
  dependencies: [block_dep, crypto_dep])

subdir('vdo')
subdir('verity')
