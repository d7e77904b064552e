/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/avb/vbmeta.h"

#include "block/blocking.h"
#include "crypto/libgcrypt.h"
#include "util/bytes.h"

#define MAJOR_VERSION 1
#define MINOR_VERSION_MAX 3
#define HEADER_BYTES 256
#define BLOCK_UNIT_BYTES 64
#define DIGEST_MAX_BYTES 64
#define SHA256_BYTES 32

/* Places in the header. Those from the digest's to the descriptors' have an offset and a size. */
enum {
	AT_BLOCK_SIZES = 12,
	AT_ALGORITHM = 28,
	AT_DIGEST = 32,
	AT_SIGNATURE = 48,
	AT_KEY = 64,
	AT_KEY_METADATA = 80,
	AT_DESCRIPTORS = 96,
	AT_ROLLBACK_INDEX = 112,
	AT_FLAGS = 120,
	AT_RELEASE = 128,
};

/* A descriptor starts with its tag and its length. Names and the like follow its fixed part. */
#define DESCRIPTOR_START_BYTES 16
#define DESCRIPTOR_UNIT_BYTES 8
#define HASHTREE_FIXED_BYTES 180
#define HASH_FIXED_BYTES 132
#define CHAIN_FIXED_BYTES 92

static const struct avb_algorithm {
	const char *name, *hash;
	size_t signature_bytes;
} algorithms[] = {
	{.name = "NONE"},
	{"SHA256_RSA2048", "sha256", 256},
	{"SHA256_RSA4096", "sha256", 512},
	{"SHA256_RSA8192", "sha256", 1024},
	{"SHA512_RSA2048", "sha512", 256},
	{"SHA512_RSA4096", "sha512", 512},
	{"SHA512_RSA8192", "sha512", 1024},
};

int avb_footer_read(struct device *device, struct avb_footer *footer, struct error *error)
{
	uint8_t bytes[AVB_FOOTER_BYTES];

	if (device->size_bytes < sizeof(bytes))
		return 0;
	if (device_read(device, device->size_bytes - sizeof(bytes), bytes, sizeof(bytes), error) <
	    0)
		return -1;
	if (memcmp(bytes, AVB_FOOTER_MAGIC, VBMETA_MAGIC_BYTES) != 0)
		return 0;
	*footer = (struct avb_footer){get_be64(bytes + AVB_FOOTER_ORIGINAL_BYTES),
				      get_be64(bytes + AVB_FOOTER_VBMETA_OFFSET),
				      get_be64(bytes + 28)};
	if (get_be32(bytes + 4) > MAJOR_VERSION)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the AVB footer of %s has version %u, and only %d is supported",
				 device->name, get_be32(bytes + 4), MAJOR_VERSION);
	if (footer->vbmeta_bytes > VBMETA_MAX_BYTES ||
	    footer->original_bytes > footer->vbmeta_offset_bytes ||
	    !device_contains(device, footer->vbmeta_offset_bytes, footer->vbmeta_bytes))
		return error_set(
			error, ERROR_DAMAGED,
			"the AVB footer of %s is damaged: its vbmeta cannot be where it says",
			device->name);
	return 1;
}

void avb_footer_encode(const struct avb_footer *footer, uint8_t bytes[AVB_FOOTER_BYTES])
{
	memset(bytes, 0, AVB_FOOTER_BYTES);
	put_be32(mempcpy(bytes, AVB_FOOTER_MAGIC, VBMETA_MAGIC_BYTES), MAJOR_VERSION);
	put_be64(put_be64(put_be64(bytes + AVB_FOOTER_ORIGINAL_BYTES, footer->original_bytes),
			  footer->vbmeta_offset_bytes),
		 footer->vbmeta_bytes);
}

/* Moves that much from the start of the rest into the part. False if there is less. */
static bool cut(struct avb_bytes *rest, uint64_t length, struct avb_bytes *part)
{
	if (length > rest->length)
		return false;
	*part = (struct avb_bytes){rest->at, length};
	*rest = (struct avb_bytes){rest->at + length, rest->length - length};
	return true;
}

static bool find_field(const uint8_t *place, struct avb_bytes block, struct avb_bytes *field)
{
	return cut(&block, get_be64(place), field) && cut(&block, get_be64(place + 8), field);
}

static int refuse(const struct vbmeta *vbmeta, const char *cause, struct error *error)
{
	return error_set(error, ERROR_DAMAGED, "the vbmeta of %s is damaged: %s", vbmeta->name,
			 cause);
}

/* Both kinds of hash end alike: the function's name, three lengths, and flags. */
static bool take_hash(const uint8_t *fields, struct avb_bytes *rest, struct avb_bytes *name,
		      struct avb_descriptor *descriptor)
{
	const uint8_t *lengths = fields + AVB_HASH_NAME_BYTES;

	memcpy(descriptor->hash, fields, AVB_HASH_NAME_BYTES);
	return cut(rest, get_be32(lengths), name) &&
	       cut(rest, get_be32(lengths + 4), &descriptor->salt) &&
	       cut(rest, get_be32(lengths + 8), &descriptor->digest);
}

static bool take_fields(struct avb_bytes rest, struct avb_bytes *name,
			struct avb_descriptor *descriptor)
{
	const uint8_t *at = rest.at;

	if (descriptor->tag == AVB_CHAIN)
		return cut(&rest, CHAIN_FIXED_BYTES, name) && cut(&rest, get_be32(at + 20), name) &&
		       cut(&rest, get_be32(at + 24), &descriptor->key);
	if (!cut(&rest, descriptor->tag == AVB_HASH ? HASH_FIXED_BYTES : HASHTREE_FIXED_BYTES,
		 name))
		return false;
	if (descriptor->tag == AVB_HASH) {
		descriptor->image_bytes = get_be64(at + 16);
		return take_hash(at + 24, &rest, name, descriptor);
	}
	descriptor->verity_format = get_be32(at + 16);
	descriptor->image_bytes = get_be64(at + 20);
	descriptor->tree_offset_bytes = get_be64(at + 28);
	descriptor->tree_bytes = get_be64(at + 36);
	descriptor->data_block_bytes = get_be32(at + 44);
	descriptor->hash_block_bytes = get_be32(at + 48);
	descriptor->fec_roots = get_be32(at + 52);
	descriptor->fec_offset_bytes = get_be64(at + 56);
	descriptor->fec_bytes = get_be64(at + 64);
	return take_hash(at + 72, &rest, name, descriptor);
}

static int take_descriptors(struct avb_bytes rest, struct arena *arena, struct vbmeta *vbmeta,
			    struct error *error)
{
	vbmeta->descriptors = arena_allocate(arena, rest.length / CHAIN_FIXED_BYTES + 1,
					     sizeof(*vbmeta->descriptors), error);
	while (vbmeta->descriptors && rest.length) {
		struct avb_descriptor *descriptor = &vbmeta->descriptors[vbmeta->descriptor_count];
		struct avb_bytes whole, name;
		uint64_t tag;

		if (rest.length < DESCRIPTOR_START_BYTES || get_be64(rest.at + 8) > rest.length ||
		    get_be64(rest.at + 8) % DESCRIPTOR_UNIT_BYTES ||
		    !cut(&rest, DESCRIPTOR_START_BYTES + get_be64(rest.at + 8), &whole))
			return refuse(vbmeta, "a descriptor has an impossible length", error);
		tag = get_be64(whole.at);
		if (tag != AVB_HASHTREE && tag != AVB_HASH && tag != AVB_CHAIN)
			continue;
		descriptor->tag = (enum avb_tag)tag;
		if (!take_fields(whole, &name, descriptor) || memchr(name.at, '\0', name.length))
			return refuse(vbmeta, "a descriptor's fields do not fit it", error);
		descriptor->partition =
			arena_print(arena, error, "%.*s", (int)name.length, (const char *)name.at);
		if (!descriptor->partition)
			return -1;
		vbmeta->descriptor_count++;
	}
	return vbmeta->descriptors ? 0 : -1;
}

/* Gives the digest's length. */
static int hash_signed_parts(const struct avb_algorithm *algorithm, const uint8_t *header,
			     struct avb_bytes auxiliary, uint8_t *digest, struct error *error)
{
	const gcry_buffer_t parts[] = {{.len = HEADER_BYTES, .data = (void *)header},
				       {.len = auxiliary.length, .data = (void *)auxiliary.at}};
	gcry_error_t code;
	int hash;

	if (libgcrypt_start(error) < 0)
		return -1;
	hash = gcry_md_map_name(algorithm->hash);
	code = gcry_md_hash_buffers(hash, 0, digest, parts, ARRAY_LENGTH(parts));
	return code ? libgcrypt_error(error, code, "cannot hash the vbmeta")
		    : (int)gcry_md_get_algo_dlen(hash);
}

static int check_signature(const uint8_t *header, struct avb_bytes authentication,
			   struct avb_bytes auxiliary, struct vbmeta *vbmeta, struct error *error)
{
	const uint32_t number = get_be32(header + AT_ALGORITHM);
	const struct avb_algorithm *algorithm;
	struct avb_bytes stored, signature;
	uint8_t digest[DIGEST_MAX_BYTES];
	int status;

	if (number >= ARRAY_LENGTH(algorithms))
		return refuse(vbmeta, "its algorithm is unknown", error);
	algorithm = &algorithms[number];
	vbmeta->algorithm = algorithm->name;
	if (!algorithm->hash)
		return 0;
	if (!find_field(header + AT_DIGEST, authentication, &stored) ||
	    !find_field(header + AT_SIGNATURE, authentication, &signature) ||
	    !find_field(header + AT_KEY, auxiliary, &vbmeta->key))
		return refuse(vbmeta, "its signature or its key lies outside it", error);
	status = hash_signed_parts(algorithm, header, auxiliary, digest, error);
	if (status > 0)
		status = avb_bytes_equal(stored, (struct avb_bytes){digest, (size_t)status}) &&
			 signature.length == algorithm->signature_bytes;
	if (status > 0)
		status = avb_key_verify(vbmeta->key, algorithm->hash, stored, signature, error);
	vbmeta->signature = status > 0 ? VBMETA_SIGNED : VBMETA_BROKEN;
	return status < 0 ? -1 : 0;
}

/* The result points into the bytes and the arena. A signature that is wrong is no error. */
static int decode_vbmeta(struct avb_bytes bytes, const char *name, struct arena *arena,
			 struct vbmeta *vbmeta, struct error *error)
{
	const uint8_t *header = bytes.at;
	struct avb_bytes authentication, auxiliary, descriptors;

	*vbmeta = (struct vbmeta){.name = name};
	if (!cut(&bytes, HEADER_BYTES, &auxiliary) ||
	    memcmp(header, VBMETA_MAGIC, VBMETA_MAGIC_BYTES) != 0)
		return refuse(vbmeta, "its header is missing", error);
	if (!cut(&bytes, get_be64(header + AT_BLOCK_SIZES), &authentication) ||
	    !cut(&bytes, get_be64(header + AT_BLOCK_SIZES + 8), &auxiliary) ||
	    authentication.length % BLOCK_UNIT_BYTES || auxiliary.length % BLOCK_UNIT_BYTES ||
	    !find_field(header + AT_DESCRIPTORS, auxiliary, &descriptors))
		return refuse(vbmeta, "its blocks have impossible lengths", error);
	if (check_signature(header, authentication, auxiliary, vbmeta, error) < 0)
		return -1;
	if (get_be32(header + 4) != MAJOR_VERSION || get_be32(header + 8) > MINOR_VERSION_MAX) {
		if (vbmeta->signature == VBMETA_BROKEN)
			return refuse(vbmeta, "its signature and its version are wrong", error);
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the vbmeta of %s needs AVB %u.%u, and only up to %d.%d is supported", name,
			get_be32(header + 4), get_be32(header + 8), MAJOR_VERSION,
			MINOR_VERSION_MAX);
	}
	vbmeta->rollback_index = get_be64(header + AT_ROLLBACK_INDEX);
	vbmeta->flags = get_be32(header + AT_FLAGS);
	return take_descriptors(descriptors, arena, vbmeta, error);
}

int vbmeta_read(struct device *device, const struct avb_footer *footer, struct arena *arena,
		struct vbmeta *vbmeta, struct error *error)
{
	const size_t length =
		footer ? footer->vbmeta_bytes : min_u64(device->size_bytes, VBMETA_MAX_BYTES);
	uint8_t *bytes = arena_allocate(arena, 1, length, error);

	if (!bytes || (length && device_read(device, footer ? footer->vbmeta_offset_bytes : 0,
					     bytes, length, error) < 0))
		return -1;
	return decode_vbmeta((struct avb_bytes){bytes, length}, device->name, arena, vbmeta, error);
}

static size_t descriptor_bytes(const struct avb_descriptor *descriptor)
{
	return descriptor ? round_up(HASHTREE_FIXED_BYTES + strlen(descriptor->partition) +
					     descriptor->salt.length + descriptor->digest.length,
				     DESCRIPTOR_UNIT_BYTES)
			  : 0;
}

static size_t authentication_bytes(const struct vbmeta_plan *plan)
{
	return plan->signer
		       ? round_up(SHA256_BYTES + avb_key_modulus_bytes(plan->key), BLOCK_UNIT_BYTES)
		       : 0;
}

static size_t auxiliary_bytes(const struct vbmeta_plan *plan)
{
	return round_up(descriptor_bytes(plan->descriptor) + plan->key.length, BLOCK_UNIT_BYTES);
}

size_t vbmeta_measure(const struct vbmeta_plan *plan)
{
	return HEADER_BYTES + authentication_bytes(plan) + auxiliary_bytes(plan);
}

static void put_hashtree(const struct avb_descriptor *tree, uint8_t *bytes)
{
	const size_t name_bytes = strlen(tree->partition);
	uint8_t *at = put_be64(put_be64(bytes, AVB_HASHTREE),
			       descriptor_bytes(tree) - DESCRIPTOR_START_BYTES);

	at = put_be64(put_be32(at, tree->verity_format), tree->image_bytes);
	at = put_be64(put_be64(at, tree->tree_offset_bytes), tree->tree_bytes);
	at = put_be32(put_be32(at, tree->data_block_bytes), tree->hash_block_bytes);
	at = put_be64(put_be64(put_be32(at, tree->fec_roots), tree->fec_offset_bytes),
		      tree->fec_bytes);
	at = put_be32(mempcpy(at, tree->hash, AVB_HASH_NAME_BYTES), (uint32_t)name_bytes);
	put_be32(put_be32(at, (uint32_t)tree->salt.length), (uint32_t)tree->digest.length);
	at = mempcpy(bytes + HASHTREE_FIXED_BYTES, tree->partition, name_bytes);
	memcpy(mempcpy(at, tree->salt.at, tree->salt.length), tree->digest.at, tree->digest.length);
}

static int put_signature(const struct vbmeta_plan *plan, uint8_t *header, uint8_t *auxiliary,
			 struct error *error)
{
	const size_t signature_bytes = avb_key_modulus_bytes(plan->key);
	uint8_t *digest = header + HEADER_BYTES;
	uint32_t number = 0;

	while (algorithms[number].signature_bytes != signature_bytes)
		number++;
	put_be32(header + AT_ALGORITHM, number);
	put_be64(header + AT_DIGEST + 8, SHA256_BYTES);
	put_be64(put_be64(header + AT_SIGNATURE, SHA256_BYTES), signature_bytes);
	memcpy(auxiliary + descriptor_bytes(plan->descriptor), plan->key.at, plan->key.length);
	if (hash_signed_parts(&algorithms[number], header,
			      (struct avb_bytes){auxiliary, auxiliary_bytes(plan)}, digest,
			      error) < 0)
		return -1;
	return HAVE_TLS ? avb_sign(plan->signer, (struct avb_bytes){digest, SHA256_BYTES},
				   digest + SHA256_BYTES, signature_bytes, error)
			: -1;
}

int vbmeta_encode(const struct vbmeta_plan *plan, uint8_t *bytes, struct error *error)
{
	const size_t descriptors_bytes = descriptor_bytes(plan->descriptor);
	uint8_t *auxiliary = bytes + HEADER_BYTES + authentication_bytes(plan);

	put_be32(mempcpy(bytes, VBMETA_MAGIC, VBMETA_MAGIC_BYTES), MAJOR_VERSION);
	put_be64(put_be64(bytes + AT_BLOCK_SIZES, authentication_bytes(plan)),
		 auxiliary_bytes(plan));
	put_be64(put_be64(bytes + AT_KEY, descriptors_bytes), plan->key.length);
	put_be64(bytes + AT_KEY_METADATA, descriptors_bytes + plan->key.length);
	put_be64(bytes + AT_DESCRIPTORS + 8, descriptors_bytes);
	put_be64(bytes + AT_ROLLBACK_INDEX, plan->rollback_index);
	memcpy(bytes + AT_RELEASE, "lamina", sizeof("lamina"));
	if (plan->descriptor)
		put_hashtree(plan->descriptor, auxiliary);
	return plan->signer ? put_signature(plan, bytes, auxiliary, error) : 0;
}
