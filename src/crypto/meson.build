libgcrypt_oldest = '1.9.0'
libgcrypt_dep = dependency('libgcrypt', version: '>= ' + libgcrypt_oldest)
crypto_needs = [util_dep, libgcrypt_dep, dependency('threads'), dependency('libisal'),
  dependency('libxxhash').partial_dependency(compile_args: true, includes: true),
  dependency('nettle', version: '>= 3.6').partial_dependency(compile_args: true, includes: true)]

crypto_sources = files(
  'argon2.c', 'argon2_kernel.c', 'blake2b.c', 'pbkdf2.c',
  'block_cipher.c', 'block_hash.c', 'cipher_suite.c', 'galois.c', 'iv.c', 'libgcrypt.c',
  'psk_file.c', 'reed_solomon.c', 'secret.c', 'sector_cipher.c', 'sha.c', 'xts.c',
  'aegis.c', 'checksum.c', 'sector_aead.c', 'kuznyechik.c',
  'mode/adiantum.c', 'mode/adiantum_kernel.c', 'mode/cbc.c', 'mode/ctr.c', 'mode/ecb.c',
  'mode/eboiv.c', 'mode/lrw.c', 'mode/xts.c')
if host_machine.cpu_family() == 'x86_64'
  crypto_sources += files(
    'x86/adiantum_avx2.c', 'x86/aes_key.c', 'x86/features.c', 'x86/products_avx2.c',
    'x86/sha_avx2.c', 'x86/sha_avx512.c', 'x86/sha_ni.c', 'x86/xts_vaes_256.c',
    'x86/xts_vaes_512.c', 'x86/argon2_avx2.c', 'x86/argon2_avx512.c', 'x86/pbkdf2_avx2.c',
    'x86/sha_bmi2.c', 'x86/whirlpool_avx2.c', 'x86/gcm_vaes_256.c')
elif host_machine.cpu_family() == 'aarch64'
  crypto_sources += files('arm/argon2_neon.c')
endif

crypto_dep = declare_dependency(
  link_with: static_library('crypto', crypto_sources, dependencies: crypto_needs,
                            c_args: '-DLIBGCRYPT_OLDEST="@0@"'.format(libgcrypt_oldest)),
  # Binding a symbol lazily saves the vector registers, and any key in them, on the stack.
  link_args: '-Wl,-z,now',
  dependencies: crypto_needs)
