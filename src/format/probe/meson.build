format_files += files('extent.c', 'libblkid.c', 'noise.c', 'probe.c', 'refuse.c', 'signatures.c')
# Only its header: the library is loaded on first use.
format_deps += dependency('blkid', version: '>= 2.30').partial_dependency(compile_args: true,
                                                                          includes: true)
