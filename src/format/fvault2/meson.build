format_files += files('fvault2.c', 'metadata.c')
format_deps += [cc.find_library('resolv'), dependency('libisal')]
