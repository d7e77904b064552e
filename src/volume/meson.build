volume_dependencies = [
  block_dep, crypto_dep, target_dep, store_dep, util_dep, json_dep,
  dependency('libargon2'), cc.find_library('resolv'), # The latter has Base64.
  dependency('blkid', version: '>= 2.30').partial_dependency(compile_args: true, includes: true),
  vdo_dep, dependency('uuid'),
  verity_dep,
]

signature_files = []
if optional['tls'].found()
  signature_files += 'verity/signature.c'
  volume_dependencies += optional['tls'].partial_dependency(compile_args: true, includes: true)
endif

volume_dep = declare_dependency(
  link_with: static_library('volume',
    'check.c', 'create.c', 'describe.c', 'distinct.c', 'guard.c', 'headroom.c', 'identity.c',
    'keyed.c', 'layer_kinds.c', 'option_table.c', 'options.c', 'pass.c', 'passphrase.c', 'resize.c',
    'seal.c', 'size.c', 'stack.c', 'store.c', 'target.c', 'volume.c',
    'luks/format.c', 'luks/header.c', 'luks/kdf.c', 'luks/keyslot.c', 'luks/luks.c',
    'luks/luks1.c', 'luks/metadata.c', 'luks/report.c', 'luks/segment.c', 'luks/settings.c',
    'luks/unlock.c', 'luks/validate.c',
    'libblkid.c', 'probe.c', 'refuse.c', 'signatures.c',
    'partition/offset.c', 'partition/partition.c', 'partition/table.c',
    'plain/key.c', 'plain/plain.c',
    'table/assembly.c', 'table/fields.c', 'table/files.c', 'table/lines.c', 'table/parse.c',
    'table/report.c', 'table/targets.c',
    'vdo/check.c', 'vdo/create.c', 'vdo/grow.c', 'vdo/report.c', 'vdo/vdo.c',
    'verity/create.c', 'verity/output.c', 'verity/root_hash.c', 'verity/settings.c',
    'verity/verity.c', signature_files,
    dependencies: volume_dependencies),
  dependencies: volume_dependencies)
