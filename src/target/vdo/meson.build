vdo_deps = [block_dep, dependency('liblz4'), dependency('zlib'), dependency('uuid')]
vdo_kernels = host_machine.cpu_family() == 'x86_64' ? files('index/murmur_avx512.c') : []

vdo_dep = declare_dependency(
  link_with: static_library('vdo',
    'format/fragment.c', 'format/header.c', 'format/journal.c', 'format/map_page.c',
    'format/slab.c',
    'grow.c', 'layout.c',
    'index/chapter.c', 'index/headers.c', 'index/index.c', 'index/log.c', 'index/name.c',
    'index/region.c', 'index/save.c', 'index/shape.c', 'index/sort.c', 'index/table.c',
    'index/volume_index.c',
    'check.c', 'check_counts.c', 'check_data.c', 'check_map.c', 'findings.c',
    'disk.c', 'extent.c', 'fetch.c', 'lookup.c', 'read.c', 'recount.c',
    'replay.c', 'slab_reader.c', 'usage.c', 'vdo.c', 'walk.c',
    'write/batch.c', 'write/checkpoint.c', 'write/hash_zones.c', 'write/journal.c',
    'write/ledger.c', 'write/packer.c', 'write/parcels.c', 'write/recover.c',
    'write/remap.c', 'write/slabs.c', 'write/space.c', 'write/upkeep.c', 'write/write.c',
    'write/writer.c', vdo_kernels,
    dependencies: vdo_deps),
  dependencies: vdo_deps)

target_files += files('line.c', 'report.c', 'target.c')
target_deps += vdo_dep
