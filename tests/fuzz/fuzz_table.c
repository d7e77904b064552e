/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The text of device-mapper tables. The first byte says whether a name picks the volume. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "graph/walk.h"
#include "plan/table/table.h"

#define KEY "8f3a61c07be94d25a1d6f08e53b7c429e07d1a96c4b83f52d9168ea0b5c7f341"

static void check_line(const struct graph *graph, const struct node *node)
{
	const struct line *line = &node->line;

	assert(line->size_bytes && line->size_bytes % SECTOR_BYTES == 0);
	assert(!line->sector_bytes || line->target->read_only ||
	       line->size_bytes % line->sector_bytes == 0);
	assert(graph->read_only || !line->target->read_only);
	for (unsigned i = 0; i < line->input_count; i++) {
		assert(!line->inputs[i].node || line->inputs[i].node->index < node->index);
		assert(line->inputs[i].offset_bytes <= INT64_MAX);
	}
	if (line->target->map)
		assert(line->target->map(line, line->size_bytes - 1).length_bytes == 1);
}

static void check_table(struct graph *graph, struct node *top)
{
	struct node_list list;
	struct error error;

	assert(top->kind == NODE_TABLE && graph_walk(graph, top, NULL, &list, &error) == 0);
	for (size_t i = 0; i < list.count; i++) {
		const struct node *node = list.nodes[i];
		uint64_t end_bytes = 0;

		if (node->kind == NODE_LINE)
			check_line(graph, node);
		if (node->kind != NODE_TABLE)
			continue;
		for (unsigned j = 0; j < node->line.input_count; j++) {
			assert(node->line.inputs[j].offset_bytes == end_bytes);
			end_bytes += node->line.inputs[j].node->line.size_bytes;
		}
		assert(end_bytes && end_bytes == node->line.size_bytes && end_bytes <= INT64_MAX);
	}
	free(list.nodes);
}

static void assert_shows_no_key(const struct error *error)
{
	for (const char *at = error->message; *at; at++)
		assert(strspn(at, "0123456789abcdefABCDEF") <= strlen("18446744073709551615"));
}

void fuzz_set_up(void)
{
}

void fuzz_make_seeds(void)
{
	static const char *const texts[] = {
		"\xef\xbb\xbf# disk\r\n0 8 linear my\\ disk 8\r\n8 8 zero\r\n16 8 error 8:0 0\r\n",
		"0 8 delay a 0 0 a 8 0 b 0 0\n",
		"low: 0 24 striped 2 3 a 0 7:1 8\nnone:\ntop : 0 8 linear /dev/mapper/low 0\n",
		("top: 0 8 crypt aes-xts-plain64 " KEY " 8 a 0 4 allow_discards sector_size:4096 "
		 "iv_large_sectors no_read_workqueue"),
		"0 8 crypt capi:cbc(aes)-essiv:sha256 :32:logon:key 0 a 0 1 integrity:4:none",
		("low: 0 8 integrity a 0 28 J 1 block_size:512\n"
		 "top: 0 8 crypt capi:gcm(aes)-random " KEY " 0 low 0 1 integrity:28:aead"),
		("low: 0 8 integrity a 0 16 J 1 block_size:512\n"
		 "top: 0 8 crypt capi:authenc(hmac(md5),cbc(aes))-essiv:sha256 " KEY
		 " 0 low 0 1 integrity:16:aead"),
		("0 8 integrity a 0 4 J 2 journal_crypt:ctr(aes):" KEY
		 " journal_mac:hmac(sha256):" KEY),
		("top: 0 8 integrity a 8 - B 4 meta_device:b sectors_per_bit:8 fix_hmac "
		 "internal_hash:hmac(sha256):" KEY),
		("top: 0 8 verity 1 a b 4096 4096 200 1 sha256 " KEY " 00ff 11 ignore_corruption "
		 "ignore_zero_blocks check_at_most_once use_fec_from_device c fec_start 2 "
		 "fec_blocks 203 fec_roots 2"),
		("top: 0 8 vdo V4 low 100 4096 32768 16380 compression on deduplication off cpu 2\n"
		 "low: 0 800 vdo V1 a 100 512 disabled 0 32768 16380 on auto name ."),
		("dm-mod.create=\"low,,3,ro,0 8 linear a\\,b 0, 8 8 zero;top,uuid,,,0 8 linear "
		 "/dev/dm-3 0\""),
		("ro dm=\"2 low none rw 2,0 8 linear PARTLABEL=a 0,8 8 zero, top none ro,0 8 "
		 "verity "
		 "payload=/dev/dm-0 hashtree=b hashstart=8 alg=sha256 root_hexdigest=" KEY
		 " salt=00\" quiet"),
		"vroot none ro 1,0 8 zero",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
		fuzz_put_number(i == 2, 1);
		fuzz_put(texts[i], strlen(texts[i]));
		fuzz_end_seed();
	}
}

void fuzz_run(struct fuzz_input *input)
{
	const char *name = fuzz_take_number(input, 1) % 2 ? "top" : NULL;
	const size_t length = input->bytes;
	char *text = malloc(length + 1);
	struct error error = {0};
	struct graph graph = {0};
	struct node *top;

	assert(text);
	fuzz_take(input, text, length);
	top = table_parse(&graph, text, length, name, &error);
	if (top) {
		check_table(&graph, top);
	} else {
		assert_shows_no_key(&error);
		fuzz_check_error(&error);
	}
	graph_free(&graph);
	free(text);
}
