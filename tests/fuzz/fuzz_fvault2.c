/* SPDX-License-Identifier: GPL-2.0-or-later */
/* FileVault2's metadata. An input is the three blocks that matter, and then damage to a disk. */
#include <isa-l/crc.h>
#include <stdio.h>

#include "crypto/libgcrypt.h"
#include "disk.h"
#include "format/fvault2/metadata.h"
#include "util/bytes.h"

#define LABEL_BLOCK 1
#define LOG_BLOCK 2
#define KINDS 3
#define LIST_OFFSET 136
#define PLAIN_BYTES 1400 /* Of each block. The rest is zeros. */

static const uint8_t log_key[32] = {1, [16] = 2};
static struct fuzz_disk *original;
static gcry_cipher_hd_t cipher;

static void put_checksum(uint8_t *block, int bytes)
{
	put_le32(put_le32(block, crc32_iscsi(block + 8, bytes - 8, UINT32_MAX)), UINT32_MAX);
}

void fuzz_set_up(void)
{
	struct error error = {0};
	uint8_t *header, *label;

	fuzz_expect(libgcrypt_start(&error), &error);
	cipher = libgcrypt_open_cipher(GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_XTS, log_key,
				       sizeof(log_key), &error);
	fuzz_expect(cipher ? 0 : -1, &error);
	original = fuzz_disk_create(8, FVAULT2_BLOCK_BYTES);
	header = fuzz_disk_edit(original, 0);
	label = fuzz_disk_edit(original, LABEL_BLOCK);
	put_le16(header + 8, 1);
	put_be16(header + 88, 'C' << 8 | 'S');
	put_le32(header + 96, FVAULT2_BLOCK_BYTES);
	put_le64(header + 104, LABEL_BLOCK);
	put_le32(header + 168, 16);
	memcpy(header + 176, log_key, 16);
	memcpy(header + 304, log_key + 16, 16);
	put_le32(label + 220, 224);
	put_le64(label + 232, KINDS + 1);
	put_le64(label + 256, LOG_BLOCK);
}

static void seed(uint64_t block)
{
	uint8_t plain[KINDS][PLAIN_BYTES] = {0};

	put_le16(plain[0] + 10, 0x305);
	put_le32(plain[0] + 64, 1);
	put_le32(plain[0] + 88, 2);
	put_le64(plain[0] + 104, 6);
	put_le16(plain[1] + 10, 0x1a);
	put_le32(put_le32(plain[1] + 128, LIST_OFFSET), PLAIN_BYTES);
	snprintf((char *)plain[1] + LIST_OFFSET, PLAIN_BYTES - LIST_OFFSET,
		 "<key>com.apple.corestorage.lv.size</key><integer>0x4000</integer>"
		 "<key>com.apple.corestorage.lv.familyUUID</key><reference IDREF=\"1\"/>"
		 "<string ID=\"1\">01234567-89ab-cdef-0123-456789abcdef</string>");
	put_le16(plain[2] + 10, 0x19);
	put_le32(put_le32(plain[2] + 112, LIST_OFFSET), PLAIN_BYTES);
	/* Base64 of 284 bytes, with one iteration, and of 256. */
	snprintf((char *)plain[2] + LIST_OFFSET, PLAIN_BYTES - LIST_OFFSET,
		 "<key>PassphraseWrappedKEKStruct</key><data>%0224dAQAAAA%0148dA=</data>"
		 "<key>KEKWrappedVolumeKeyStruct</key><data>%0341dA==</data>"
		 "<key>ConversionStatus</key><string>Complete</string>",
		 0, 0, 0);
	fuzz_put(plain, sizeof(plain));
	fuzz_disk_put_damage(original, block, 0, 320);
	fuzz_end_seed();
}

void fuzz_make_seeds(void)
{
	seed(0);
	seed(LABEL_BLOCK);
}

void fuzz_run(struct fuzz_input *input)
{
	struct fuzz_disk *disk = fuzz_disk_copy(original);
	struct fvault2_metadata metadata;
	struct error error = {0};

	for (uint8_t i = 0; i < KINDS; i++) {
		uint8_t *block = fuzz_disk_edit(disk, LOG_BLOCK + (uint64_t)i);
		const uint8_t tweak[16] = {i};

		fuzz_take(input, block, PLAIN_BYTES);
		put_checksum(block, FVAULT2_BLOCK_BYTES);
		libgcrypt_run(cipher, true, tweak, sizeof(tweak), block, block,
			      FVAULT2_BLOCK_BYTES);
	}
	fuzz_disk_damage(disk, input);
	put_checksum(fuzz_disk_edit(disk, 0), SECTOR_BYTES);
	put_checksum(fuzz_disk_edit(disk, LABEL_BLOCK), FVAULT2_BLOCK_BYTES);
	if (fvault2_read_metadata(fuzz_disk_present(disk, true, false), &metadata, &error) < 0) {
		fuzz_check_error(&error);
	} else {
		assert(metadata.size_bytes);
		assert((metadata.offset_bytes | metadata.size_bytes) % SECTOR_BYTES == 0);
		assert(metadata.offset_bytes + metadata.size_bytes > metadata.offset_bytes);
	}
	fuzz_disk_destroy(disk);
}
