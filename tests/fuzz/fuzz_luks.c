/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * LUKS headers. An input is flags, a keyslot's number, the binary part's start, and LUKS2's JSON.
 * It becomes both copies, whose checksums are mended unless the flags say otherwise. A staged
 * header lies further on, and only its first sector is at the front.
 */
#include "disk.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "format/luks/layout.h"
#include "format/luks/reencryption/record.h"
#include "format/luks/reencryption/staged.h"
#include "format/luks/reencryption/view.h"
#include "format/luks/report.h"
#include "target/check.h"

#define DISK_BLOCKS 256
#define BLOCK_BYTES 4096
#define STAGED_OFFSET_BYTES (512 * KIB)

enum {
	SPOILS_PRIMARY = 1 << 0,
	SPOILS_SECONDARY = 1 << 1,
	SECONDARY_IS_NEWER = 1 << 2,
	IS_STAGED = 1 << 3,
};

static struct secret *passphrase;

void fuzz_set_up(void)
{
	struct error error;

	passphrase = secret_new(16, &error);
	assert(passphrase);
	fuzz_expect(libgcrypt_start(&error), &error);
}

static void put_seed(const struct luks_header *header, const char *json)
{
	fuzz_put_number(header->is_staged ? IS_STAGED : 0, 1);
	fuzz_put_number(0, 1);
	fuzz_put(&header->luks1, sizeof(header->luks1));
	fuzz_put_text(json);
	fuzz_end_seed();
}

static void seed(unsigned version, struct luks_segment segment, struct luks_kdf kdf)
{
	const struct luks_parameters parameters = {.version = version,
						   .segment = segment,
						   .cost.kdf = kdf,
						   .alignment_bytes = BLOCK_BYTES,
						   .keyslots_bytes = 128 * KIB};
	struct error error;
	struct luks_header *header = luks_header_make(&parameters, passphrase, &error);

	assert(header);
	fuzz_expect(
		luks_add_keyslot(header, 0, 0, &parameters.cost, passphrase, passphrase, &error),
		&error);
	put_seed(header, version == 1 ? "" : json_object_to_json_string_ext(header->json, 0));
	if (kdf.type == LUKS_KDF_ARGON2ID)
		put_seed(header,
			 "{'keyslots':{'2':{'type':'reencrypt','key_size':1,'mode':'decrypt',"
			 "'direction':'forward','area':{'type':'checksum','offset':'32768',"
			 "'size':'4096','hash':'sha256','sector_size':512}}},"
			 "'tokens':{'0':{'type':'t','keyslots':['2']}},'digests':{},'segments':{"
			 "'0':{'type':'linear','offset':'0','size':'512'},"
			 "'1':{'type':'linear','offset':'512','size':'dynamic'},"
			 "'2':{'type':'linear','offset':'0','size':'512','flags':['backup-final']},"
			 "'3':{'type':'linear','offset':'0','size':'512','flags':['backup-previous'"
			 "]}},"
			 "'config':{'json_size':'12288','keyslots_size':'4096','flags':['f'],"
			 "'requirements':{'mandatory':['online-reencrypt-v2']}}}");
	luks_header_free(header);
}

/* One that has crashed in its second zone. The area and the data lie within the disk. */
static void seed_reencryption(struct luks_reencryption state)
{
	const struct luks_parameters parameters = {
		.version = 2,
		.segment = {"aes-cbc-plain", 16, .sector_bytes = 512, .offset_bytes = 256 * KIB},
		.cost.kdf = {LUKS_KDF_PBKDF2, "sha1", .iterations = 2}};
	const struct luks_keys keys = {0};
	struct error error;

	state.header = luks_header_make(&parameters, passphrase, &error);
	assert(state.header);
	fuzz_expect(luks_add_keyslot(state.header, 0, 0, &parameters.cost, passphrase, passphrase,
				     &error),
		    &error);
	state.forms[LUKS_OLD] = state.forms[LUKS_NEW] = parameters.segment;
	state.forms[LUKS_NEW].sector_bytes = BLOCK_BYTES;
	state.digests[LUKS_NEW] = luks_json_entry(state.header->json, "digests", 0);
	state.digests[LUKS_OLD] = state.digests[LUKS_NEW];
	state.size_bytes = 768 * KIB;
	state.done = (struct luks_range){0, 8 * KIB};
	state.hot = (struct luks_range){8 * KIB, 16 * KIB};
	if (state.mode == LUKS_ENCRYPT) {
		state.forms[LUKS_OLD] = (struct luks_segment){0};
		state.digests[LUKS_OLD] = NULL;
		state.shift_bytes = state.moved_bytes = 256 * KIB;
		state.moved_offset_bytes = 768 * KIB;
		state.size_bytes = 512 * KIB;
		state.done = (struct luks_range){504 * KIB, 512 * KIB};
		state.hot = (struct luks_range){496 * KIB, 504 * KIB};
		state.is_backward = state.is_fixed = true;
	}
	state.keyslot = 1;
	state.area_offset_bytes = state.area_bytes = 128 * KIB;
	fuzz_expect(luks_record_segments(&state, &error), &error);
	fuzz_expect(luks_record_parameters(&state, &keys, &error), &error);
	put_seed(state.header, json_object_to_json_string_ext(state.header->json, 0));
	if (state.mode == LUKS_ENCRYPT) {
		state.done = state.hot = (struct luks_range){0};
		state.header->is_staged = true;
		luks_staged_mark(&state);
		fuzz_expect(luks_record_segments(&state, &error), &error);
		put_seed(state.header, json_object_to_json_string_ext(state.header->json, 0));
	}
	luks_header_free(state.header);
}

void fuzz_make_seeds(void)
{
	const struct luks_kdf pbkdf2 = {LUKS_KDF_PBKDF2, "sha1", .iterations = 2};
	const struct luks_kdf argon2 = {LUKS_KDF_ARGON2ID, "sha512", .iterations = 1,
					.memory_kib = 16, .lanes = 1};

	seed(1, (struct luks_segment){"aes-cbc-essiv:sha256", 16, .sector_bytes = 512}, pbkdf2);
	seed(2, (struct luks_segment){"serpent-ctr-plain64", 16, .sector_bytes = 512}, pbkdf2);
	seed(2, (struct luks_segment){"aes-cbc-plain", 16, .sector_bytes = 4096}, argon2);
	seed_reencryption((struct luks_reencryption){.resilience = LUKS_RESILIENCE_CHECKSUM,
						     .hash = "sha1",
						     .block_bytes = BLOCK_BYTES});
	seed_reencryption((struct luks_reencryption){.resilience = LUKS_RESILIENCE_JOURNAL});
	seed_reencryption((struct luks_reencryption){.mode = LUKS_ENCRYPT});
}

static void write_copies(struct device *device, unsigned flags, struct fuzz_input *input)
{
	struct luks2_binary *copy = calloc(1, LUKS2_COPY_MIN_BYTES);
	const uint64_t start_bytes = flags & IS_STAGED ? STAGED_OFFSET_BYTES : 0;
	struct error error;

	assert(copy);
	fuzz_take(input, copy, sizeof(struct luks1_header));
	fuzz_take(input, copy + 1, LUKS2_COPY_MIN_BYTES - sizeof(*copy));
	for (unsigned i = 0; i < 2; i++) {
		uint8_t checksum[sizeof(copy->checksum)] = {0};

		if (be16toh(copy->version) != 1 &&
		    !(flags & (i ? SPOILS_SECONDARY : SPOILS_PRIMARY))) {
			memset(copy->checksum, 0, sizeof(checksum));
			gcry_md_hash_buffer(GCRY_MD_SHA256, checksum, copy, LUKS2_COPY_MIN_BYTES);
			memcpy(copy->checksum, checksum, sizeof(checksum));
		}
		fuzz_expect(device_write(device, start_bytes + i * LUKS2_COPY_MIN_BYTES, copy,
					 LUKS2_COPY_MIN_BYTES, &error),
			    &error);
		if (i == 0)
			fuzz_expect(device_write(device, 0, copy, LUKS_UNIT_BYTES, &error), &error);
		memcpy(copy->magic, "SKUL", 4); /* NOLINT(bugprone-not-null-terminated-result) */
		copy->offset_bytes = htobe64(LUKS2_COPY_MIN_BYTES);
		copy->sequence += htobe64(flags & SECONDARY_IS_NEWER);
	}
	free(copy);
}

/* Whatever was accepted can be run, and gives back the key that was put in. */
static void seal_and_open(struct luks_keyslot *slot)
{
	struct error error;
	uint8_t *material = malloc(luks_material_bytes(slot->key_bytes));
	struct secret *key = secret_new(slot->key_bytes, &error);
	struct secret *found = secret_new(slot->key_bytes, &error);
	struct secret *slot_key = secret_new(slot->cipher_key_bytes, &error);

	assert(material && key && found && slot_key);
	memset(key->bytes, 0x5a, key->length);
	assert(luks_keyslot_seal(NULL, slot, passphrase, key, material, &error) == 0);
	assert(luks_kdf_derive(NULL, &slot->kdf, passphrase, slot_key, &error) == 0);
	assert(luks_keyslot_open(slot, slot_key, material, found, &error) == 0);
	assert(memcmp(found->bytes, key->bytes, key->length) == 0);
	free(material);
	secret_free(key);
	secret_free(found);
	secret_free(slot_key);
}

static void check_finding(struct check *check, const struct finding *finding)
{
	assert(finding->message[0]);
}

/* With any keys, a state that loads opens, and the start of each piece is read or found damaged. */
static void read_pieces(const struct luks_reencryption *state)
{
	struct device *disk = state->header->device, *volume;
	struct node store = {NODE_STORE, .line.size_bytes = disk->size_bytes, .name = "disk",
			     .device = disk};
	struct setup setup = {.action = ACTION_READ};
	struct layer layer = {format_of_type("luks"), .setup = &setup, .graph = &setup.graph,
			      .input = &store, .lower = disk};
	struct luks_piece pieces[LUKS_PIECES_MAX];
	struct luks_keys keys = {0};
	struct error error = {0};
	struct node *node;

	graph_init(&setup.graph, fuzz_engine(), &setup.hooks);
	setup.graph.read_only = true;
	for (enum luks_form form = LUKS_OLD; form <= LUKS_NEW; form++)
		keys.of[form] = state->digests[form] ? passphrase : NULL;
	node = luks_reencryption_view(&layer, state, &keys, &store, &error);
	assert(node && node->line.size_bytes == state->size_bytes);
	volume = graph_open(&setup.graph, node, &error);
	assert(volume || error.kind == ERROR_UNSUPPORTED);
	for (unsigned i = luks_reencryption_pieces(state, pieces); volume && i-- > 0;) {
		uint8_t sector[LUKS_UNIT_BYTES];

		if (device_read(volume, pieces[i].range.start_bytes, sector, sizeof(sector),
				&error) < 0)
			assert(pieces[i].form == LUKS_HOT && error.kind == ERROR_DAMAGED);
	}
	fuzz_expect(graph_close_devices(&setup.graph, &error), &error);
	graph_free(&setup.graph);
}

static void use_reencryption(struct luks_header *header)
{
	struct luks_reencryption state, again;
	struct error error = {0};

	if (luks_reencryption_load(&state, header, header->device, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	read_pieces(&state);
	fuzz_expect(luks_record_segments(&state, &error), &error);
	fuzz_expect(luks_reencryption_load(&again, header, header->device, &error), &error);
	assert(again.size_bytes == state.size_bytes &&
	       luks_range_bytes(again.hot) == luks_range_bytes(state.hot));
}

static void use(struct luks_header *header, int number)
{
	struct json_object *report = json_object_new_object();
	struct check check = {.found = check_finding};
	struct error error = {0};
	struct luks_keyslot slot;

	fuzz_expect(luks_report(header, header->device, report, &error), &error);
	fuzz_expect(luks_report_damage(header, &check, &error), &error);
	json_object_put(report);
	if (luks_is_reencrypting(header))
		use_reencryption(header);
	if (luks_metadata_keyslot(header->json, number, &slot, &error) < 0)
		fuzz_check_error(&error);
	else if (slot.kdf.iterations <= 8 && slot.kdf.memory_kib <= 64) /* It may ask for any. */
		seal_and_open(&slot);
	if (luks_header_commit(header, &error) < 0) {
		fuzz_check_error(&error);
		return;
	}
	header = luks_header_load(header->device, &error);
	assert(header && !header->flaw.kind);
	luks_header_free(header);
}

/* Whatever the mark leads to can be brought to the front, and then the mark is gone. */
static void use_staged(struct device *disk)
{
	struct node store = {NODE_STORE, .line.size_bytes = disk->size_bytes, .name = "disk",
			     .device = disk};
	struct setup setup = {.action = ACTION_REENCRYPT};
	struct layer layer = {format_of_type("luks"), .setup = &setup, .graph = &setup.graph,
			      .input = &store, .lower = disk};
	struct luks_reencryption state;
	struct luks_header *header;
	struct error error = {0};

	graph_init(&setup.graph, fuzz_engine(), &setup.hooks);
	header = luks_staged_load(&layer, &error);
	if (header && header->is_staged) {
		fuzz_expect(luks_reencryption_load(&state, header, disk, &error), &error);
		if (luks_staged_resume(&state, disk, &error) == 0)
			assert(luks_staged_find(disk, &error) == 0);
		else
			fuzz_check_error(&error);
	} else if (!header) {
		fuzz_check_error(&error);
	}
	luks_header_free(header);
	fuzz_expect(graph_close_devices(&setup.graph, &error), &error);
	graph_free(&setup.graph);
}

void fuzz_run(struct fuzz_input *input)
{
	unsigned flags = (unsigned)fuzz_take_number(input, 1);
	int number = (int)fuzz_take_number(input, 1);
	struct fuzz_disk *disk = fuzz_disk_create(DISK_BLOCKS, BLOCK_BYTES);
	struct device *device = fuzz_disk_present(disk, false, false);
	uint64_t metadata_bytes;
	struct luks_header *header;
	struct error error = {0};
	int found;

	write_copies(device, flags, input);
	if (flags & IS_STAGED)
		use_staged(device);
	found = luks_header_find(device, &metadata_bytes, &error);
	header = luks_header_load(device, &error);
	assert(found > 0 || !header);
	if (header)
		use(header, number);
	else
		fuzz_check_error(&error);
	luks_header_free(header);
	fuzz_disk_destroy(disk);
}
