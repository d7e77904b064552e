files_dependencies = [block_dep, crypto_dep, dependency('libisal')]
# Only their headers: the libraries are loaded on first use.
foreach library : [
  dependency('ext2fs'),
  dependency('libarchive', version: '>= 3.4'),
  dependency('liblz4', version: '>= 1.9.3'),
  dependency('liblzma', version: '>= 5.4'),
  dependency('libntfs-3g'),
  dependency('libxxhash'),
  dependency('libzstd', version: '>= 1.4'),
  dependency('lzo2'),
  dependency('zlib'),
]
  files_dependencies += library.partial_dependency(compile_args: true, includes: true)
endforeach

files_sources = files(
  'attributes.c', 'batch.c', 'buffer.c', 'file_system.c', 'files.c', 'id_table.c', 'item.c', 'metadata.c', 'path.c',
  'pax.c', 'pump.c', 'to_folder.c', 'to_stream.c', 'to_tar.c', 'unpack.c', 'walk.c', 'write.c')

# One line for each reader.
files_sources += files('btrfs/btrfs.c', 'btrfs/checksum.c', 'btrfs/chunk.c', 'btrfs/decode.c', 'btrfs/extent.c', 'btrfs/inode.c', 'btrfs/tree.c')
files_sources += files('xfs/attribute.c', 'xfs/folder.c', 'xfs/fork.c', 'xfs/index.c', 'xfs/inode.c', 'xfs/log.c', 'xfs/xfs.c')
files_sources += files('ext4/ext4.c', 'ext4/folder.c', 'ext4/journal.c', 'ext4/library.c', 'ext4/map.c')
files_sources += files('erofs/compressed.c', 'erofs/erofs.c', 'erofs/map.c', 'erofs/names.c', 'erofs/read.c', 'erofs/xattrs.c')
files_sources += files('fat/chain.c', 'fat/exfat.c', 'fat/fat.c', 'fat/survey.c', 'fat/vfat.c')
files_sources += files('ntfs/folder.c', 'ntfs/library.c', 'ntfs/map.c', 'ntfs/ntfs.c', 'ntfs/special.c')

files_dep = declare_dependency(
  link_with: static_library('files', files_sources, dependencies: files_dependencies),
  dependencies: [block_dep, crypto_dep])
