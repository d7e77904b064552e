/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "format/luks/token.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/luks/plugin.h"

#define TPM2 "systemd-tpm2"
#define PKCS11 "systemd-pkcs11"
/* Asking a device takes about as long as this much of a key_budget. */
#define TOKEN_STEPS (1 << 21)

/*
 * These talk only to local devices, which the header cannot name. Other plug-ins, such as ssh, go
 * wherever the header tells them to.
 */
static const char *const safe_types[] = {TPM2, "systemd-fido2", PKCS11};

/* systemd's, with room for the pointers that its later versions add. */
struct tpm2_parameters {
	uint32_t search_pcr_mask;
	const char *device;
	const void *others[14];
};

static const char *safe_type_of(struct json_object *token)
{
	for (size_t i = 0; i < ARRAY_LENGTH(safe_types); i++) {
		if (luks_json_is(token, "type", safe_types[i]))
			return safe_types[i];
	}
	return NULL;
}

/* RFC 7512 lets a URI name a module to load, and a file or program that gives the PIN. */
static int check_uri(const char *uri, struct error *error)
{
	static const char *const attributes[] = {
		"module-path=", "module-name=", "pin-source=", "pinfile="};
	bool is_safe = !strchr(uri, '?');

	/* p11-kit drops white space, also inside a name, and systemd prints the URI as it is. */
	for (const char *at = uri; *at; at++)
		is_safe = is_safe && *at > ' ' && *at <= '~';
	for (size_t i = 0; i < ARRAY_LENGTH(attributes); i++)
		is_safe = is_safe && !strcasestr(uri, attributes[i]);
	return is_safe ? 0
		       : error_set(
				 error, ERROR_DENIED,
				 "its URI may name only a device and a key, and no module or file");
}

static struct secret *get_passphrase(const struct layer *layer, struct luks_plugin_request request,
				     struct error *error)
{
	struct tpm2_parameters tpm2 = {UINT32_MAX, .device = secure_getenv("SYSTEMD_TPM2_DEVICE")};
	struct json_object *token = luks_json_entry(request.header->json, "tokens", request.token);
	struct key_request asking = layer_key_request(layer);
	const struct hooks *hooks = &layer->setup->hooks;
	struct secret *passphrase, *pin;
	char name[ERROR_MESSAGE_BYTES];
	bool needs_pin;

	if (strcmp(request.type, PKCS11) == 0 &&
	    check_uri(luks_json_text(token, "pkcs11-uri"), error) < 0)
		return NULL;
	if (strcmp(request.type, TPM2) == 0 && tpm2.device && tpm2.device[0])
		request.parameters = &tpm2;
	passphrase = luks_plugin_open(&request, &needs_pin, error);
	if (passphrase || !needs_pin || !key_is_typed(&asking))
		return passphrase;
	/* Only once, since a device locks itself after a few wrong ones. */
	snprintf(name, sizeof(name), "token %d of %s (its %s PIN)", request.token, asking.name,
		 request.type);
	request.pin = pin = hooks->prompt(hooks->context, name, false, error);
	if (pin && pin->length)
		passphrase = luks_plugin_open(&request, &needs_pin, error);
	else if (pin)
		error_format(error, ERROR_DENIED, "no PIN was typed");
	secret_free(pin);
	return passphrase;
}

/* Without a trial, the context is the key to fill from the token's own keyslots. */
bool luks_offer_tokens(const struct layer *layer, const struct luks_unlocking *unlocking,
		       passphrase_trial *trial, void *context)
{
	const struct luks_header *header = unlocking->header;

	if (option_given(&layer->setup->options, "disable-external-tokens"))
		return false;
	for (int number = 0; number < LUKS2_TOKENS; number++) {
		struct json_object *token = luks_json_entry(header->json, "tokens", number);
		const struct luks_plugin_request request = {header, number,
							    .type = safe_type_of(token)};
		struct luks_unlocking own = *unlocking;
		struct secret *passphrase = NULL;
		struct error error;
		int opened = -1;

		luks_unlock_narrow(&own, token);
		if (!request.type || !own.slot_count)
			continue;
		if (key_budget_spend(unlocking->budget, TOKEN_STEPS, &error) == 0)
			passphrase = get_passphrase(layer, request, &error);
		if (passphrase)
			opened = trial ? trial(context, passphrase, &error)
				       : luks_unlock_try(&own, passphrase, context, &error);
		secret_free(passphrase);
		if (opened > 0)
			return true;
		engine_warn(header->device->engine, "%s: token %d (%s) did not unlock it: %s",
			    header->device->name, number, request.type,
			    opened ? error.message : "its key does not open its keyslot");
	}
	return false;
}

bool luks_try_tokens(const struct layer *layer, const struct luks_unlocking *unlocking,
		     struct secret *key)
{
	return luks_offer_tokens(layer, unlocking, NULL, key);
}
