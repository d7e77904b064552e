/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/integrity/journal.h"

#include <inttypes.h>
#include <stdlib.h>

#include "block/blocking.h"
#include "crypto/checksum.h"
#include "target/integrity/seal.h"
#include "util/bytes.h"

#define LAPS INTEGRITY_LAPS
#define MARK_BYTES 8
#define PAYLOAD_BYTES (SECTOR_BYTES - MARK_BYTES)
#define MAC_PART_BYTES (INTEGRITY_JOURNAL_MAC_BYTES / INTEGRITY_ENTRY_SECTORS)
/* An entry is unused if the upper half of its sector number is all ones. */
#define UNUSED_SECTOR (UINT64_C(0xffffffff) << 32)
/* Above the largest section. */
#define BUFFER_BYTES MIB

/* What the first pass finds in a section. */
struct survey {
	uint8_t laps; /* A bit for each. */
	uint8_t entries;
	bool has_wrong_mac;
};

static unsigned lap_before(unsigned lap, unsigned count)
{
	return (lap + LAPS - count) % LAPS;
}

static uint64_t mark_of(const struct integrity_layout *layout, unsigned lap, uint32_t section,
			size_t sector)
{
	return UINT64_C(0x1111111111111111) * (lap + 1) ^ integrity_seal_lap_mask(layout, lap) ^
	       ((uint64_t)section << 32 | sector);
}

static uint8_t *entry_in(const struct integrity_layout *layout, uint8_t *section, size_t index)
{
	return section + index % INTEGRITY_ENTRY_SECTORS * SECTOR_BYTES +
	       index / INTEGRITY_ENTRY_SECTORS * layout->entry_bytes;
}

static uint8_t *block_in(const struct integrity_layout *layout, uint8_t *section, size_t index)
{
	return section + (size_t)INTEGRITY_ENTRY_SECTORS * SECTOR_BYTES +
	       index * layout->block_bytes;
}

static uint64_t offset_of(const struct integrity_journal *journal, uint32_t section)
{
	return journal->offset_bytes + INTEGRITY_SUPER_BYTES +
	       (uint64_t)section * journal->layout->section_bytes;
}

static int need_buffer(struct integrity_journal *journal, struct error *error)
{
	if (!journal->buffer)
		journal->buffer = aligned_alloc(4 * KIB, BUFFER_BYTES);
	return journal->buffer ? 0 : error_no_memory(error);
}

static int refuse_section(uint32_t number, struct error *error)
{
	return error_set(error, ERROR_DAMAGED,
			 "section %" PRIu32
			 " of its dm-integrity journal is damaged, or the journal "
			 "needs another --journal-crypt or --journal-integrity, or other keys",
			 number);
}

/* Puts in the section's MAC. Gives whether that is what it had. */
static bool renew_mac(const struct integrity_layout *layout, uint8_t *section, uint32_t number)
{
	uint8_t sectors[(UINT8_MAX + 1) * sizeof(uint64_t)];
	uint8_t mac[INTEGRITY_JOURNAL_MAC_BYTES] = {0};
	bool is_same = true;

	if (!(layout->flags & INTEGRITY_JOURNAL_MAC))
		return true;
	for (size_t i = 0; i < layout->section_entries; i++)
		memcpy(sectors + i * sizeof(uint64_t), entry_in(layout, section, i),
		       sizeof(uint64_t));
	integrity_seal_entries(layout, number, sectors, mac);
	for (size_t i = 0; i < INTEGRITY_ENTRY_SECTORS; i++) {
		uint8_t *part = section + i * SECTOR_BYTES + PAYLOAD_BYTES - MAC_PART_BYTES;

		is_same &= checksums_match(part, mac + i * MAC_PART_BYTES, MAC_PART_BYTES);
		memcpy(part, mac + i * MAC_PART_BYTES, MAC_PART_BYTES);
	}
	return is_same;
}

static bool survey_section(const struct integrity_layout *layout, uint8_t *section, uint32_t number,
			   struct survey *survey)
{
	integrity_seal_crypt(layout, false, number, section);
	survey->has_wrong_mac = !renew_mac(layout, section, number);
	for (size_t sector = 0; sector < layout->section_bytes / SECTOR_BYTES; sector++) {
		const uint64_t mark = get_le64(section + sector * SECTOR_BYTES + PAYLOAD_BYTES);
		unsigned lap = 0;

		while (lap < LAPS && mark != mark_of(layout, lap, number, sector))
			lap++;
		if (lap == LAPS)
			return false;
		survey->laps |= (uint8_t)(1 << lap);
	}
	for (size_t i = 0; i < layout->section_entries; i++) {
		if (get_le64(entry_in(layout, section, i)) < UNUSED_SECTOR)
			survey->entries++;
	}
	return true;
}

static int survey_all(struct integrity_journal *journal, struct survey *surveys,
		      struct error *error)
{
	const struct integrity_layout *layout = journal->layout;
	const uint32_t step = BUFFER_BYTES / layout->section_bytes;

	for (uint32_t i = 0; i < layout->sections; i++) {
		if (i % step == 0 &&
		    device_read(journal->device, offset_of(journal, i), journal->buffer,
				min_u64(step, layout->sections - i) * layout->section_bytes,
				error) < 0)
			return -1;
		if (!survey_section(layout,
				    journal->buffer + (size_t)(i % step) * layout->section_bytes, i,
				    &surveys[i]))
			return refuse_section(i, error);
		journal->is_used |= surveys[i].entries;
	}
	return 0;
}

/* Sets the place after the newest section, by Linux's rules. Gives how many are replayed. */
static uint32_t find_place(struct integrity_journal *journal, const struct survey *surveys,
			   unsigned laps)
{
	const uint32_t sections = journal->layout->sections;
	/* The newest lap is followed by one that is absent. */
	const unsigned newest = laps & 1 << (LAPS - 1)
					? lap_before((unsigned)__builtin_ctz(~laps), 1)
					: 31 - (unsigned)__builtin_clz(laps);
	uint32_t end = sections, whole = 0;

	while (!(surveys[end - 1].laps & 1 << newest))
		end--;
	journal->section = end % sections;
	journal->lap = journal->section ? newest : (newest + 1) % LAPS;
	for (; whole < sections; whole++) {
		const uint32_t i = (end + whole) % sections;

		if (surveys[i].laps != 1 << (i < end ? newest : lap_before(newest, 1)))
			break;
	}
	journal->is_used |= whole < sections;
	/* A gap between the laps is an erasure that was cut short. */
	return !(laps & 1 << lap_before(newest, 1)) && laps & 1 << lap_before(newest, 2) ? 0
											 : whole;
}

static int replay_section(struct integrity_journal *journal, uint32_t number,
			  struct integrity_batch *batch, struct error *error)
{
	const struct integrity_layout *layout = journal->layout;
	const size_t sectors = layout->block_bytes / SECTOR_BYTES;

	if (device_read(journal->device, offset_of(journal, number), journal->buffer,
			layout->section_bytes, error) < 0)
		return -1;
	integrity_seal_crypt(layout, false, number, journal->buffer);
	if (!renew_mac(layout, journal->buffer, number))
		return refuse_section(number, error);
	for (size_t i = 0; i < layout->section_entries; i++) {
		const uint8_t *entry = entry_in(layout, journal->buffer, i);
		const uint8_t *ends = entry + sizeof(uint64_t);
		uint8_t *block = block_in(layout, journal->buffer, i);
		const uint64_t sector = get_le64(entry);

		if (sector >= layout->size_bytes / SECTOR_BYTES)
			continue;
		for (size_t j = 0; j < sectors; j++, ends += MARK_BYTES)
			memcpy(block + j * SECTOR_BYTES + PAYLOAD_BYTES, ends, MARK_BYTES);
		if (sector * SECTOR_BYTES % layout->block_bytes ||
		    !integrity_batch_put(batch, sector * SECTOR_BYTES / layout->block_bytes, block,
					 ends))
			return refuse_section(number, error);
	}
	return 0;
}

static int replay(struct integrity_journal *journal, const struct survey *surveys,
		  struct integrity_batch *batch, struct error *error)
{
	const uint32_t sections = journal->layout->sections;
	uint32_t whole, entries = 0;
	unsigned laps = 0;

	for (uint32_t i = 0; i < sections; i++) {
		laps |= surveys[i].laps;
		if (laps == (1 << LAPS) - 1)
			return refuse_section(i, error);
	}
	whole = laps ? find_place(journal, surveys, laps) : 0;
	for (uint32_t i = 0; i < whole; i++) {
		const uint32_t number = (journal->section + i) % sections;

		if (surveys[number].has_wrong_mac)
			return refuse_section(number, error);
		entries += surveys[number].entries;
	}
	if (entries && integrity_batch_init(batch, journal->layout, entries, error) < 0)
		return -1;
	for (uint32_t i = 0; i < whole; i++) {
		const uint32_t number = (journal->section + i) % sections;

		if (surveys[number].entries && replay_section(journal, number, batch, error) < 0)
			return -1;
	}
	return 0;
}

int integrity_journal_load(struct integrity_journal *journal, struct integrity_batch *batch,
			   struct error *error)
{
	struct survey *surveys = calloc(journal->layout->sections, sizeof(*surveys));
	int status = surveys ? need_buffer(journal, error) : error_no_memory(error);

	if (status == 0)
		status = survey_all(journal, surveys, error);
	if (status == 0)
		status = replay(journal, surveys, batch, error);
	free(surveys);
	return status;
}

/* With the batch's entries from *next on, as far as there are any. */
static void encode(const struct integrity_journal *journal, uint8_t *section,
		   const struct integrity_batch *batch, uint32_t *next)
{
	const struct integrity_layout *layout = journal->layout;
	const size_t sectors = layout->block_bytes / SECTOR_BYTES;

	memset(section, 0, (size_t)INTEGRITY_ENTRY_SECTORS * SECTOR_BYTES);
	for (size_t i = 0; i < layout->section_entries; i++) {
		uint8_t *entry = entry_in(layout, section, i);
		uint8_t *block = block_in(layout, section, i);

		if (*next == batch->count) {
			put_le64(entry, UNUSED_SECTOR);
			memset(block, 0, layout->block_bytes);
			continue;
		}
		memcpy(block, integrity_batch_data(batch, *next), layout->block_bytes);
		entry = put_le64(entry, batch->blocks[*next] * sectors);
		for (size_t j = 0; j < sectors; j++)
			entry = mempcpy(entry, block + j * SECTOR_BYTES + PAYLOAD_BYTES,
					MARK_BYTES);
		memcpy(entry, integrity_batch_tag(batch, (*next)++), layout->tag_bytes);
	}
	for (size_t sector = 0; sector < layout->section_bytes / SECTOR_BYTES; sector++)
		put_le64(section + sector * SECTOR_BYTES + PAYLOAD_BYTES,
			 mark_of(layout, journal->lap, journal->section, sector));
	(void)renew_mac(layout, section, journal->section);
	integrity_seal_crypt(layout, true, journal->section, section);
}

/* Writes that many sections. At the ring's end, the lap goes on by that step. */
static int advance(struct integrity_journal *journal, const struct integrity_batch *batch,
		   uint32_t count, unsigned lap_step, struct error *error)
{
	const struct integrity_layout *layout = journal->layout;
	uint32_t next = 0;

	if (need_buffer(journal, error) < 0)
		return -1;
	while (count) {
		const uint64_t offset_bytes = offset_of(journal, journal->section);
		size_t bytes = 0;

		for (; count && journal->section < layout->sections &&
		       bytes + layout->section_bytes <= BUFFER_BYTES;
		     count--, journal->section++, bytes += layout->section_bytes)
			encode(journal, journal->buffer + bytes, batch, &next);
		if (device_write(journal->device, offset_bytes, journal->buffer, bytes, error) < 0)
			return -1;
		if (journal->section == layout->sections) {
			journal->section = 0;
			journal->lap = (journal->lap + lap_step) % LAPS;
		}
	}
	return 0;
}

int integrity_journal_append(struct integrity_journal *journal, const struct integrity_batch *batch,
			     struct error *error)
{
	journal->is_used = true;
	return advance(journal, batch, integrity_journal_sections(journal, batch->count), 1, error);
}

static int write_empty(struct integrity_journal *journal, uint32_t count, struct error *error)
{
	if (!count)
		return 0;
	if (advance(journal, &(struct integrity_batch){0}, count, 0, error) < 0)
		return -1;
	return device_flush(journal->device, error);
}

static void start_lap(struct integrity_journal *journal)
{
	journal->section = 0;
	journal->lap = (journal->lap + 1) % LAPS;
	journal->is_used = false;
}

/*
 * The oldest section goes first, which stops any replay at its start. The newest goes last, since
 * it shows where that start is. They get the lap two before the newest, which no replay wants.
 */
int integrity_journal_erase(struct integrity_journal *journal, struct error *error)
{
	const uint32_t rest = journal->layout->sections - 1;

	journal->lap = lap_before(journal->lap, journal->section ? 2 : 3);
	if (write_empty(journal, 1, error) < 0 ||
	    (rest &&
	     (write_empty(journal, rest - 1, error) < 0 || write_empty(journal, 1, error) < 0)))
		return -1;
	start_lap(journal);
	return 0;
}

int integrity_journal_format(struct integrity_journal *journal, struct error *error)
{
	journal->section = journal->lap = 0;
	if (write_empty(journal, journal->layout->sections, error) < 0)
		return -1;
	start_lap(journal);
	return 0;
}
