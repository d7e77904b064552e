verity_dep = declare_dependency(
  link_with: static_library('verity',
    'audit.c', 'build.c', 'format.c', 'image.c', 'parity.c', 'repair.c', 'verity.c',
    dependencies: [block_dep, crypto_dep]),
  dependencies: [block_dep, crypto_dep])

target_files += files('line.c', 'target.c')
target_deps += [verity_dep, dependency('uuid')]
