emulated_kernels = host_machine.cpu_family() == 'x86_64' ? files('emulated_512.c') : []
emulated_hashes = host_machine.cpu_family() == 'x86_64' ? files('emulated_sha_512.c') : []

foreach name, more_sources : {'secret': [], 'sector_cipher': [], 'xts_kernels': emulated_kernels,
                              'block_hash': emulated_hashes, 'reed_solomon': [],
                              'cipher_names': [], 'modes': [], 'gcm': []}
  test(name,
       executable('test_' + name, 'test_' + name + '.c', more_sources,
                  dependencies: [crypto_dep, cmocka_dep],
                  c_args: cc.get_supported_arguments('-Wno-psabi')),
       suite: 'crypto')
endforeach

emulated_argon2 = host_machine.cpu_family() == 'x86_64' ? files('emulated_argon2_512.c') : []

foreach name, more : {'argon2': [emulated_argon2, [dependency('libargon2')], ['-Wl,--wrap=munmap']],
                      'pbkdf2': [emulated_hashes, [], []], 'steps': [[], [], []]}
  test(name,
       executable('test_' + name, 'test_' + name + '.c', more[0],
                  dependencies: [keys_dep, cmocka_dep, more[1]], link_args: more[2],
                  c_args: cc.get_supported_arguments('-Wno-psabi')),
       suite: 'crypto')
endforeach

# Sanitizers move variables off the stack, or pad them, so that wiping it misses some.
if get_option('b_sanitize') == 'none'
  test('key_traces',
       executable('test_key_traces', 'test_key_traces.c', dependencies: [keys_dep, cmocka_dep]),
       suite: 'crypto')
endif
