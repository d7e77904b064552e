/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/verity/root_hash.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crypto/block_hash.h"
#include "format/verity/signature.h"
#include "util/hex.h"

#define FILE_MAX_BYTES MIB

/* The caller frees the data, whatever the result. */
static int read_file(struct small_file *contents, struct error *error)
{
	const char *path = contents->path;
	FILE *file = fopen(path, "re");
	int status = 0;

	if (!file)
		return error_set_errno(error, errno, "cannot open %s", path);
	contents->data = malloc(FILE_MAX_BYTES + 1);
	contents->size_bytes =
		contents->data ? (unsigned)fread(contents->data, 1, FILE_MAX_BYTES + 1, file) : 0;
	if (!contents->data)
		status = error_no_memory(error);
	else if (ferror(file))
		status = error_set_errno(error, errno, "cannot read %s", path);
	else if (contents->size_bytes > FILE_MAX_BYTES)
		status = error_set(error, ERROR_USAGE,
				   "%s is too large for a root hash, a signature or certificates; "
				   "the limit is 1M",
				   path);
	fclose(file);
	return status;
}

/* The length of the blank that the text starts with, or 0. Editors and web pages add the last two.
 */
static size_t blank_bytes(const char *text, size_t length)
{
	static const char *const blanks[] = {
		" ", "\t", "\r", "\n", "\v", "\f", BYTE_ORDER_MARK, "\xc2\xa0"};

	for (size_t i = 0; i < ARRAY_LENGTH(blanks); i++) {
		if (length >= strlen(blanks[i]) && !memcmp(text, blanks[i], strlen(blanks[i])))
			return strlen(blanks[i]);
	}
	return 0;
}

static int refuse_byte(const char *text, size_t length, size_t at, size_t digest_bytes,
		       struct error *error)
{
	char cause[96];

	if (length == digest_bytes)
		snprintf(cause, sizeof(cause),
			 "this may be its raw bytes, which 'xxd -p' turns to hex");
	else if (memchr(text, '\0', min_u64(length, 4)))
		snprintf(cause, sizeof(cause),
			 "this looks like UTF-16 or UTF-32, so save it as UTF-8");
	else if (isgraph((unsigned char)text[at]))
		snprintf(cause, sizeof(cause),
			 "remove any label, prefix or quotes, such as the '%c' at byte %zu",
			 text[at], at + 1);
	else
		snprintf(cause, sizeof(cause), "byte %zu is 0x%02x", at + 1,
			 (unsigned char)text[at]);
	return error_set(error, ERROR_USAGE,
			 "the root hash must be %zu hex digits and nothing else; %s",
			 2 * digest_bytes, cause);
}

/* Blanks may be anywhere, since programs such as xxd and mail wrap long lines. */
static int parse(const char *text, size_t length, uint8_t *root, size_t digest_bytes,
		 struct error *error)
{
	char digits[2 * BLOCK_HASH_DIGEST_MAX_BYTES];
	size_t count = 0;

	for (size_t at = 0; at < length;) {
		size_t blank = blank_bytes(text + at, length - at);

		if (!blank && !isxdigit((unsigned char)text[at]))
			return refuse_byte(text, length, at, digest_bytes, error);
		if (blank && count == 2 * digest_bytes && at + blank < length &&
		    isxdigit((unsigned char)text[at + blank]))
			return error_set(error, ERROR_USAGE,
					 "the root hash must be %zu hex digits and nothing else; "
					 "more follows them",
					 count);
		if (!blank && count++ < sizeof(digits))
			digits[count - 1] = text[at];
		at += blank ? blank : 1;
	}
	if (count != 2 * digest_bytes || !hex_decode(digits, count, root))
		return error_set(
			error, ERROR_USAGE,
			"the root hash is too %s: it has %zu hex digits, and this volume's has %zu",
			count < 2 * digest_bytes ? "short" : "long", count, 2 * digest_bytes);
	return 0;
}

static int parse_file(const char *path, uint8_t *root, size_t digest_bytes, struct error *error)
{
	struct small_file contents = {.path = path};
	int status = read_file(&contents, error);

	if (status == 0 &&
	    parse((const char *)contents.data, contents.size_bytes, root, digest_bytes, error) < 0)
		status = error_prefix(error, "%s", path);
	free(contents.data);
	return status;
}

#if HAVE_TLS
/* What is signed is the hash as it stands in the kernel's table: lower-case hex, and no newline. */
static int verify(const char *path, const char *certificates_path, const char *root_text,
		  struct error *error)
{
	struct small_file signature = {.path = path}, certificates = {.path = certificates_path};
	int status = -1;

	if (read_file(&signature, error) == 0 && read_file(&certificates, error) == 0)
		status = signature_verify(&signature, &certificates, root_text, error);
	free(certificates.data);
	free(signature.data);
	return status;
}
#else
static int verify(const char *path, const char *certificates_path, const char *root_text,
		  struct error *error)
{
	return error_set(error, ERROR_UNSUPPORTED,
			 "this build has no --root-hash-signature; rebuild it with -Dtls=enabled");
}
#endif

int root_hash_obtain(const struct layer *layer, uint8_t *root, size_t digest_bytes,
		     struct error *error)
{
	const char *text = layer_option(layer, "root-hash").text;
	const char *path = layer_option(layer, "root-hash-file").text;
	const char *signature = layer_option(layer, "root-hash-signature").text;
	const char *certificates = layer_option(layer, "root-hash-certificate").text;

	if (!text == !path)
		return error_set(
			error, ERROR_USAGE,
			"verity needs one root hash; give either --root-hash or --root-hash-file");
	if (!signature != !certificates)
		return error_set(
			error, ERROR_USAGE,
			"--root-hash-signature and --root-hash-certificate go together; give both");
	if ((text ? parse(text, strlen(text), root, digest_bytes, error)
		  : parse_file(path, root, digest_bytes, error)) < 0)
		return -1;
	return signature
		       ? verify(signature, certificates, hex_encode(root, digest_bytes).text, error)
		       : 0;
}
