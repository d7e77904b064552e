/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Credentials: every way in which the user can give a key. Formats ask here, and need not know
 * whether it comes from a file, from memory, from standard input or from a prompt.
 */
#pragma once

#include <sys/stat.h>

#include "crypto/secret.h"
#include "keys/budget.h"
#include "util/arena.h"
#include "util/hooks.h"
#include "util/options.h"

/* The most that is read of a key file, without and with --keyfile-size. */
#define PASSPHRASE_MAX_BYTES (8 * MIB)
#define PASSPHRASE_EXACT_MAX_BYTES (1 * GIB)

/* For the options of a format that takes a passphrase, as cryptsetup spells them. */
/* clang-format off */
#define PASSPHRASE_OPTIONS \
	{"key-file", "FILE", OPTION_IS_KEY, FOR_ALL, \
	 .help = "the passphrase, byte for byte; - is standard input", .may_be_spare = true}, \
	{"keyfile-offset", "BYTES", OPTION_IS_NUMBER, FOR_ALL, \
	 .help = "skip this much of the key file", .may_be_spare = true}, \
	{"keyfile-size", "BYTES", OPTION_IS_NUMBER, FOR_ALL, \
	 .help = "use exactly this much of the key file", .maximum = PASSPHRASE_EXACT_MAX_BYTES, \
	 .may_be_spare = true}, \
	{"force-password", NULL, OPTION_IS_FLAG, FOR_NEW_KEYSLOTS, \
	 .help = "allow a passphrase that is empty or blank"}

/* For one that can tell a wrong passphrase. */
#define TRIES_OPTION \
	{"tries", "N", OPTION_IS_NUMBER, FOR_OPENING, \
	 .help = "attempts at a typed passphrase (default: 3)", .minimum = 1}
/* clang-format on */

struct credentials {
	const struct hooks *hooks;
	const struct stat *input; /* The file that data comes from, so that no key does too. */
	/*
	 * For layers that were found, not named. Each passphrase that has opened another layer is
	 * then tried too, and each key file is read only once.
	 */
	bool tries_all;
	struct key_budget *budget; /* For each key that is derived. NULL, except in a search. */

	/* Private. */
	struct arena arena;
	struct known_passphrase *known;
};

/* Who asks. */
struct key_request {
	struct credentials *credentials;
	const struct options *options; /* The layer's. */
	const char *name;	       /* For the prompt. */
	bool ignores_line_ending;      /* The trial also tries a passphrase without it. */
	/*
	 * The passphrase says which key is to go, so no other may stand in for it: only the last
	 * key file counts, and the prompt asks even if a passphrase was typed for another layer.
	 */
	bool picks_key;
};

/* Whether the options name a key of any kind, but for one that is to be added. */
bool key_is_given(const struct options *options);

/* Whether the passphrase would be typed, so that asking again can give another. */
bool key_is_typed(const struct key_request *request);

/* 1 if the passphrase opens it. 0 if not, and -1 if that is not known, each with an error. */
typedef int passphrase_trial(void *context, const struct secret *passphrase, struct error *error);

/* For a format that can tell the right passphrase. Offers it each that there is, until one opens.
 */
int key_unlock(const struct key_request *request, passphrase_trial *trial, void *context,
	       struct error *error);

/* Whether a token of the volume has opened it. Each one that failed has given a warning. */
typedef bool token_trial(void *context);

/* As key_unlock. If no key is given or piped in, the tokens are tried, and only then the prompt. */
int key_unlock_with_tokens(const struct key_request *request, passphrase_trial *trial,
			   token_trial *tokens, void *context, struct error *error);

/*
 * For a new volume, or one that cannot tell. All of --key-file, where - is standard input; without
 * that option, one line of standard input. If that is a terminal, the prompt asks instead.
 */
struct secret *key_read_passphrase(const struct key_request *request, bool is_new,
				   struct error *error);

/* The same for a further passphrase of a volume: --new-keyfile, among these options. */
struct secret *key_read_further(const struct key_request *request, const struct options *options,
				struct error *error);

/* A raw key: the start of the file that the option names. --keyfile-offset is for --key-file. */
struct secret *key_read_raw(const struct key_request *request, const char *option_name,
			    size_t key_bytes, struct error *error);

/* An error if a key file has been tried, and has opened nothing. */
int credentials_check_used(const struct credentials *credentials, struct error *error);

/* Wipes the passphrases that were kept for other layers. */
void credentials_forget(struct credentials *credentials);
