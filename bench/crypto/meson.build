executable('bench-xts', 'xts.c', dependencies: crypto_dep)
executable('bench-ciphers', 'ciphers.c', dependencies: crypto_dep)
executable('bench-aead', 'aead.c', dependencies: crypto_dep)
executable('bench-kdf', 'kdf.c', dependencies: libgcrypt_dep)

ipsec_mb_dep = cc.find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h', required: false)
executable('bench-hash', 'hash.c', dependencies: [crypto_dep, ipsec_mb_dep],
           c_args: ipsec_mb_dep.found() ? '-DHAVE_IPSEC_MB' : [])
