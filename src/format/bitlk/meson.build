format_files += files('bitlk.c', 'boot.c', 'conversion.c', 'layout.c', 'metadata.c', 'secrets.c',
                      'unlock.c')
format_deps += dependency('zlib')
