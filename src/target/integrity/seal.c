/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/integrity/seal.h"

#include <stdio.h>
#include <stdlib.h>

#include "crypto/block_cipher.h"
#include "crypto/checksum.h"
#include "crypto/libgcrypt.h"
#include "target/fields.h"
#include "util/bytes.h"

#define CHACHA20_BLOCK_BYTES 64
/* Linux takes the marks' key stream from after the journal's last page. */
#define LINUX_PAGE_BYTES (4 * KIB)

struct integrity_seal {
	struct checksum *mac;
	size_t mac_bytes;
	gcry_cipher_hd_t cipher;
	int mode; /* libgcrypt's. */
	uint64_t lap_masks[INTEGRITY_LAPS];
};

static int open_cipher(struct integrity_seal *seal, const char *name, const struct secret *key,
		       struct error *error)
{
	const struct block_cipher *block = NULL;
	int algorithm = 0, end = 0;
	char mode[4], cipher[32];

	if (sscanf(name, "%3[a-z](%31[^)])%n", mode, cipher, &end) == 2 && end && !name[end] &&
	    (strcmp(mode, "cbc") == 0 || strcmp(mode, "ctr") == 0))
		block = block_cipher_find(cipher, key->length);
	if (block && block->block_bytes == WIDE_BLOCK_BYTES) {
		algorithm = block->algorithm;
		seal->mode = strcmp(mode, "cbc") == 0 ? GCRY_CIPHER_MODE_CBC : GCRY_CIPHER_MODE_CTR;
	} else if (strcmp(name, "chacha20") == 0 && key->length == 32) {
		algorithm = GCRY_CIPHER_CHACHA20;
		seal->mode = GCRY_CIPHER_MODE_STREAM;
	}
	if (!algorithm)
		return error_set(error, ERROR_UNSUPPORTED,
				 "the journal's cipher %s, with a key of %zu bytes, is not "
				 "supported; there are CBC, CTR and ChaCha20",
				 field_quote(name).text, key->length);
	if (libgcrypt_start(error) < 0)
		return -1;
	seal->cipher = libgcrypt_open_cipher(algorithm, seal->mode, key->bytes, key->length, error);
	return seal->cipher ? 0 : -1;
}

/* One key stream runs through the whole journal. */
static void add_stream(const struct integrity_seal *seal, uint64_t offset_bytes, uint8_t *data,
		       size_t bytes)
{
	uint8_t counter[WIDE_BLOCK_BYTES] = {0};

	if (seal->mode == GCRY_CIPHER_MODE_CTR) {
		put_be64(counter + 8, offset_bytes / WIDE_BLOCK_BYTES);
		gcry_cipher_setctr(seal->cipher, counter, sizeof(counter));
	} else {
		put_le32(counter, (uint32_t)(offset_bytes / CHACHA20_BLOCK_BYTES));
		gcry_cipher_setiv(seal->cipher, counter, sizeof(counter));
	}
	gcry_cipher_encrypt(seal->cipher, data, bytes, NULL, 0);
}

int integrity_seal_attach(struct integrity_layout *layout,
			  const struct integrity_journal_keys *keys, struct error *error)
{
	uint8_t masks[INTEGRITY_LAPS * sizeof(uint64_t)] = {0};
	struct integrity_seal *seal;

	layout->seal = NULL;
	if (!keys->mac && !keys->cipher)
		return 0;
	layout->seal = seal = calloc(1, sizeof(*seal));
	if (!seal)
		return error_no_memory(error);
	if (keys->mac) {
		seal->mac = checksum_new(keys->mac, keys->mac_key, error);
		seal->mac_bytes = checksum_bytes(keys->mac);
	}
	if ((keys->mac && !seal->mac) ||
	    (keys->cipher && open_cipher(seal, keys->cipher, keys->cipher_key, error) < 0)) {
		integrity_seal_detach(layout);
		return -1;
	}
	if (seal->cipher && seal->mode != GCRY_CIPHER_MODE_CBC)
		add_stream(seal, round_up(layout->journal_bytes, LINUX_PAGE_BYTES), masks,
			   sizeof(masks));
	for (size_t lap = 0; lap < INTEGRITY_LAPS; lap++)
		seal->lap_masks[lap] = get_le64(masks + lap * sizeof(uint64_t));
	secret_wipe_deep_traces();
	return 0;
}

void integrity_seal_detach(struct integrity_layout *layout)
{
	if (!layout->seal)
		return;
	checksum_free(layout->seal->mac);
	gcry_cipher_close(layout->seal->cipher);
	free(layout->seal);
	layout->seal = NULL;
}

void integrity_seal_super(const struct integrity_layout *layout, uint8_t *sector)
{
	const struct integrity_seal *seal = layout->seal;
	uint8_t mac[CHECKSUM_MAX_BYTES];

	if (!seal || !seal->mac || !(layout->flags & INTEGRITY_SALTED))
		return;
	checksum_run(seal->mac, sector, 0, sector, SECTOR_BYTES - seal->mac_bytes, mac);
	memcpy(sector + SECTOR_BYTES - seal->mac_bytes, mac, seal->mac_bytes);
}

void integrity_seal_entries(const struct integrity_layout *layout, uint32_t section,
			    const uint8_t *sectors, uint8_t mac[INTEGRITY_JOURNAL_MAC_BYTES])
{
	uint8_t prefix[INTEGRITY_SALT_BYTES + sizeof(uint64_t)];

	_Static_assert(INTEGRITY_JOURNAL_MAC_BYTES >= CHECKSUM_MAX_BYTES, "any digest fits");
	if (!layout->seal || !layout->seal->mac)
		return;
	put_le64(mempcpy(prefix, layout->salt, INTEGRITY_SALT_BYTES), section);
	memset(mac, 0, INTEGRITY_JOURNAL_MAC_BYTES);
	checksum_run(layout->seal->mac, prefix,
		     layout->flags & INTEGRITY_SALTED ? sizeof(prefix) : 0, sectors,
		     layout->section_entries * sizeof(uint64_t), mac);
}

void integrity_seal_crypt(const struct integrity_layout *layout, bool encrypts, uint32_t number,
			  uint8_t *section)
{
	const struct integrity_seal *seal = layout->seal;
	uint8_t zeros[WIDE_BLOCK_BYTES] = {0}, iv[WIDE_BLOCK_BYTES] = {0};

	if (!seal || !seal->cipher)
		return;
	if (seal->mode != GCRY_CIPHER_MODE_CBC) {
		add_stream(seal, (uint64_t)number * layout->section_bytes, section,
			   layout->section_bytes);
		return;
	}
	put_le32(iv, number);
	libgcrypt_run(seal->cipher, true, zeros, sizeof(zeros), iv, iv, sizeof(iv));
	libgcrypt_run(seal->cipher, encrypts, iv, sizeof(iv), section, section,
		      layout->section_bytes);
}

uint64_t integrity_seal_lap_mask(const struct integrity_layout *layout, unsigned lap)
{
	return layout->seal ? layout->seal->lap_masks[lap] : 0;
}
