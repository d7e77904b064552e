/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/raid/legs.h"

#include <inttypes.h>

#include "block/blocking.h"
#include "target/raid/line.h"
#include "util/bytes.h"
#include "util/zeros.h"

#define SUPER_MAGIC 0x64526d44
#define FEATURE_EXTENDED 1U
#define FLAG_RESHAPING 1U
#define BITMAP_OFFSET_BYTES (4 * KIB)

/* Offsets in a superblock. Those from SUPER_FLAGS on need FEATURE_EXTENDED. */
enum {
	SUPER_FEATURES = 4,
	SUPER_LEGS = 8,
	SUPER_POSITION = 12,
	SUPER_EVENTS = 16,
	SUPER_FAILED = 24,
	SUPER_REBUILT_SECTORS = 32,
	SUPER_SYNCED_SECTORS = 40,
	SUPER_LEVEL = 48,
	SUPER_LAYOUT = 52,
	SUPER_CHUNK_SECTORS = 56,
	SUPER_FLAGS = 60,
	SUPER_ARRAY_SECTORS = 88,
	SUPER_DATA_OFFSET = 96,
	SUPER_MORE_FAILED = 120,
	SUPER_INCOMPATIBLE = 144,
};

struct super {
	uint8_t bytes[INTENT_HEADER_BYTES];
	bool is_valid;
};

struct raid_survey {
	const struct line *line;
	const struct raid_parameters *raid;
	struct legs *legs;
	struct super *supers;
	const struct super *newest; /* NULL if there is none. */
	bool has_metadata;
};

static uint64_t events_of(const struct super *super)
{
	return get_le64(super->bytes + SUPER_EVENTS);
}

static uint64_t bytes_at(const struct super *super, size_t field)
{
	const uint64_t sectors = get_le64(super->bytes + field);

	return sectors > UINT64_MAX / SECTOR_BYTES ? UINT64_MAX : sectors * SECTOR_BYTES;
}

static bool is_extended(const struct super *super)
{
	return get_le32(super->bytes + SUPER_FEATURES) & FEATURE_EXTENDED;
}

static bool calls_failed(const struct super *super, const struct super *other)
{
	const uint32_t leg = get_le32(other->bytes + SUPER_POSITION);

	if (leg >= (is_extended(super) ? 256 : 64))
		return false;
	return super->bytes[leg < 64 ? SUPER_FAILED + leg / 8 : SUPER_MORE_FAILED + leg / 8 - 8] >>
		       leg % 8 &
	       1;
}

static void read_supers(struct raid_survey *survey)
{
	const struct raid_parameters *raid = survey->raid;
	struct error ignored;

	for (unsigned leg = 0; leg < raid->shape.members; leg++) {
		struct device *device = raid_metadata(survey->line, leg)->device;
		struct super *super = &survey->supers[leg];
		const char **fault = &survey->legs->faults[leg];

		if (!raid_data(survey->line, leg)->node)
			*fault = "is missing";
		else if (raid->rebuilds[leg])
			*fault = "is yet to be rebuilt";
		if (*fault || !raid_metadata(survey->line, leg)->node || raid->assembly ||
		    raid->shape.level == 0)
			continue;
		survey->has_metadata = true;
		if (device_read(device, 0, super->bytes, sizeof(super->bytes), &ignored) < 0)
			*fault = "has a superblock that cannot be read";
		super->is_valid = !*fault && get_le32(super->bytes) == SUPER_MAGIC;
		if (super->is_valid &&
		    (!survey->newest || events_of(super) > events_of(survey->newest)))
			survey->newest = super;
	}
}

static bool has_same_shape(const struct super *super, const struct array_shape *shape)
{
	uint32_t level = get_le32(super->bytes + SUPER_LEVEL);
	uint32_t layout = get_le32(super->bytes + SUPER_LAYOUT);

	if (level == 4) {
		level = 5;
		layout = LAYOUT_PARITY_LAST;
	}
	return level == shape->level &&
	       (level == 1 ||
		(layout == shape->layout && get_le32(super->bytes + SUPER_LEGS) == shape->members &&
		 get_le32(super->bytes + SUPER_CHUNK_SECTORS) ==
			 shape->chunk_bytes / SECTOR_BYTES));
}

static int check_newest(const struct raid_survey *survey, struct error *error)
{
	const struct super *super = survey->newest;

	if ((get_le32(super->bytes + SUPER_FEATURES) & ~FEATURE_EXTENDED) ||
	    (is_extended(super) && get_le32(super->bytes + SUPER_INCOMPATIBLE)))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the RAID's superblock has features that Lamina does not know");
	if (is_extended(super) && (get_le32(super->bytes + SUPER_FLAGS) & FLAG_RESHAPING))
		return error_set(
			error, ERROR_UNSUPPORTED,
			"the RAID is in the middle of a reshape; let Linux finish that first");
	if (!has_same_shape(super, &survey->raid->shape))
		return error_set(error, ERROR_UNSUPPORTED,
				 "the RAID's superblock has level %" PRIu32 ", layout %" PRIu32
				 ", %" PRIu32 " legs and chunks of %" PRIu32
				 " sectors; Linux would take anything else as an order to reshape",
				 get_le32(super->bytes + SUPER_LEVEL),
				 get_le32(super->bytes + SUPER_LAYOUT),
				 get_le32(super->bytes + SUPER_LEGS),
				 get_le32(super->bytes + SUPER_CHUNK_SECTORS));
	return 0;
}

/* A cut between the updates of two superblocks leaves them one event apart. */
static int judge_leg(const struct raid_survey *survey, unsigned leg, struct error *error)
{
	const struct super *super = &survey->supers[leg], *newest = survey->newest;
	const struct array_shape *shape = &survey->raid->shape;
	const uint32_t position = get_le32(super->bytes + SUPER_POSITION);
	const char **fault = &survey->legs->faults[leg];

	if (*fault)
		return 0;
	if (!super->is_valid)
		*fault = "has no superblock";
	else if (super != newest && calls_failed(super, newest) && calls_failed(newest, super))
		*fault = "was used apart from the others, and has changes of its own";
	else if (calls_failed(newest, super) || events_of(newest) - events_of(super) > 1 ||
		 calls_failed(super, newest))
		*fault = "is stale";
	else if (bytes_at(super, SUPER_REBUILT_SECTORS) != UINT64_MAX)
		*fault = "is only partly rebuilt";
	else if (position != leg && shape->level != 1)
		return error_set(error, ERROR_DAMAGED,
				 "the superblock of leg %u says that it is leg %" PRIu32, leg,
				 position);
	if (super->is_valid && super != newest && events_of(super) == events_of(newest) &&
	    calls_failed(super, newest))
		return error_set(
			error, ERROR_DAMAGED,
			"split brain: legs %td and %u were used apart, and neither is newer; "
			"leave one of them out",
			newest - survey->supers, leg);
	return 0;
}

static int place_members(const struct raid_survey *survey, struct error *error)
{
	const struct raid_parameters *raid = survey->raid;
	struct legs *legs = survey->legs;
	const uint64_t member_bytes = shape_member_bytes(&raid->shape, survey->line->size_bytes);
	bool is_present[ARRAY_MEMBERS_MAX] = {0};

	for (unsigned leg = raid->shape.members; leg-- > 0;) {
		const struct super *super = &survey->supers[leg];
		struct array_member *member = &legs->spec.members[leg];

		legs->is_degraded |= legs->faults[leg] != NULL;
		if (legs->faults[leg])
			continue;
		member->device = raid_data(survey->line, leg)->device;
		if (super->is_valid && is_extended(super) &&
		    (!raid->has_data_offset || raid->data_offset_bytes))
			member->offset_bytes = bytes_at(super, SUPER_DATA_OFFSET);
		if (!device_contains(member->device, member->offset_bytes, member_bytes))
			return error_set(error, ERROR_DAMAGED,
					 "leg %u, in %s, is too small: it has %" PRIu64
					 " sectors, and needs %" PRIu64 " from the offset %" PRIu64,
					 leg, member->device->name,
					 member->device->size_bytes / SECTOR_BYTES,
					 member_bytes / SECTOR_BYTES,
					 member->offset_bytes / SECTOR_BYTES);
		if (!is_present[legs->spec.first] || !raid->is_write_mostly[leg] ||
		    raid->is_write_mostly[legs->spec.first])
			legs->spec.first = leg;
		is_present[leg] = true;
	}
	legs->is_covered = shape_is_covered(&raid->shape, is_present);
	return 0;
}

static void find_sync(const struct raid_survey *survey)
{
	const struct raid_parameters *raid = survey->raid;
	const struct super *newest = survey->newest;
	const bool has_parity = shape_parities(&raid->shape);
	const uint64_t size_bytes = survey->line->size_bytes;
	uint64_t synced_bytes = UINT64_MAX;

	if (raid->assembly)
		synced_bytes = raid->assembly->synced_bytes;
	else if (raid->sync == RAID_SYNC || (survey->has_metadata && !newest && !raid->sync))
		synced_bytes = 0;
	else if (newest && !raid->sync)
		synced_bytes = bytes_at(newest, SUPER_SYNCED_SECTORS);
	/* It has been made longer, and Linux has yet to see that. */
	if (newest && !raid->sync && is_extended(newest) &&
	    bytes_at(newest, SUPER_ARRAY_SECTORS) < size_bytes) {
		const uint64_t old_bytes = bytes_at(newest, SUPER_ARRAY_SECTORS);

		synced_bytes = min_u64(synced_bytes,
				       has_parity ? shape_member_bytes(&raid->shape, old_bytes)
						  : old_bytes);
	}
	survey->legs->synced_bytes = synced_bytes;
	survey->legs->is_dirty =
		raid->shape.level != 0 &&
		synced_bytes <
			(has_parity ? shape_member_bytes(&raid->shape, size_bytes) : size_bytes);
	/* Either copy of an unfinished write will do, but its parity spoils the row's other chunks.
	 */
	survey->legs->spec.trusted_bytes = has_parity ? synced_bytes : UINT64_MAX;
}

/* While a leg is away or being rebuilt, Linux keeps the bits of writes that have long ended. */
static bool was_whole(const struct raid_survey *survey)
{
	const uint8_t *newest = survey->newest->bytes;

	for (unsigned leg = 0; leg < survey->raid->shape.members; leg++) {
		if (survey->raid->rebuilds[leg] ||
		    (survey->legs->faults[leg] && survey->supers[leg].is_valid))
			return false;
	}
	return !get_le64(newest + SUPER_FAILED) &&
	       (!is_extended(survey->newest) ||
		is_all_zeros(newest + SUPER_MORE_FAILED, SUPER_INCOMPATIBLE - SUPER_MORE_FAILED));
}

/*
 * Unlike md, dm-raid does not mark its superblocks while it is written. After a crash only the
 * bitmap shows where parity may be out of date. Without a sound bitmap, all of it is believed.
 */
static int find_unfinished_writes(const struct raid_survey *survey, struct arena *arena,
				  struct error *error)
{
	struct array_spec *spec = &survey->legs->spec;
	const uint64_t member_bytes = shape_member_bytes(&spec->shape, spec->size_bytes);
	struct device *device =
		raid_metadata(survey->line, (unsigned)(survey->newest - survey->supers))->device;
	struct intent_holder bitmap = {0};
	struct error ignored;
	uint64_t bitmap_bytes;
	uint8_t *bits;

	if (intent_add_md_bitmap(&bitmap, device, BITMAP_OFFSET_BYTES, 0, member_bytes, &ignored) <
		    0 ||
	    bitmap.region_bytes < spec->shape.chunk_bytes)
		return 0;
	bitmap_bytes = intent_bitmap_bytes(&bitmap, member_bytes);
	bits = arena_allocate(arena, bitmap_bytes, 1, error);
	if (!bits)
		return -1;
	if (device_read(device, bitmap.bits_offset_bytes, bits, bitmap_bytes, &ignored) < 0)
		return 0;
	for (uint64_t region = 0; region * bitmap.region_bytes < member_bytes; region++) {
		if (bits[region / 8] >> region % 8 & 1)
			spec->trusted_regions = bits;
		bits[region / 8] ^= (uint8_t)(1U << region % 8);
	}
	spec->region_bytes = bitmap.region_bytes;
	return 0;
}

static int plan_intent(const struct raid_survey *survey, struct arena *arena, struct error *error)
{
	struct legs *legs = survey->legs;
	const unsigned count = survey->raid->shape.members;
	const uint64_t events = events_of(survey->newest);
	struct intent_holder *holders = arena_allocate(arena, count, sizeof(*holders), error);
	struct error ignored;

	for (unsigned leg = 0; holders && leg < count; leg++) {
		struct intent_holder *holder = &holders[leg];
		struct intent_header *header = &holder->headers[holder->header_count++];

		holder->input = 2 * leg;
		memcpy(header->dirty, survey->supers[leg].bytes, INTENT_HEADER_BYTES);
		memcpy(header->clean, survey->supers[leg].bytes, INTENT_HEADER_BYTES);
		put_le64(header->dirty + SUPER_EVENTS, events + 1);
		put_le64(header->dirty + SUPER_SYNCED_SECTORS, 0);
		put_le64(header->clean + SUPER_EVENTS, events + 2);
		put_le64(header->clean + SUPER_SYNCED_SECTORS, UINT64_MAX);
		legs->is_dirty |= events_of(&survey->supers[leg]) != events;
		if (intent_add_md_bitmap(holder, raid_metadata(survey->line, leg)->device,
					 BITMAP_OFFSET_BYTES, events, survey->line->size_bytes,
					 &ignored) < 0) {
			legs->spec.unwritable = "a leg's write-intent bitmap is damaged";
			return 0;
		}
	}
	legs->spec.holders = holders;
	return holders ? 0 : -1;
}

static int decide_writing(const struct raid_survey *survey, struct arena *arena,
			  struct error *error)
{
	const struct raid_parameters *raid = survey->raid;
	struct legs *legs = survey->legs;
	struct array_spec *spec = &legs->spec;

	if (raid->assembly) {
		spec->holders = raid->assembly->holders;
		spec->unwritable = raid->assembly->unwritable;
	} else if (raid->shape.level != 1) {
		spec->unwritable = "Lamina writes only RAID 0 and RAID 1";
	} else if (legs->is_degraded) {
		spec->unwritable = "a leg is missing, stale or not yet rebuilt";
	} else if (survey->newest && is_extended(survey->newest) &&
		   bytes_at(survey->newest, SUPER_ARRAY_SECTORS) != survey->line->size_bytes) {
		spec->unwritable = "its superblocks have another length; let Linux resize it first";
	} else if (survey->newest && plan_intent(survey, arena, error) < 0) {
		return -1;
	}
	spec->holder_count = spec->holders ? raid->shape.members : 0;
	legs->needs_resync = spec->holders && legs->is_dirty;
	if (legs->needs_resync)
		spec->unwritable = RAID_IS_DIRTY;
	return 0;
}

int raid_read_legs(const struct line *line, struct arena *arena, struct legs *legs,
		   struct error *error)
{
	const struct raid_parameters *raid = line->parameters;
	const unsigned count = raid->shape.members;
	struct raid_survey survey = {.line = line, .raid = raid, .legs = legs};

	if (raid_check_line(line, ERROR_DAMAGED, error) < 0)
		return -1;
	*legs = (struct legs){
		.spec = {.kind = "raid",
			 .shape = raid->shape,
			 .size_bytes = line->size_bytes,
			 .members =
				 arena_allocate(arena, count, sizeof(struct array_member), error)},
		.faults = arena_allocate(arena, count, sizeof(char *), error),
	};
	survey.supers = arena_allocate(arena, count, sizeof(struct super), error);
	if (!legs->spec.members || !legs->faults || !survey.supers)
		return -1;
	if (raid->shape.level == 1)
		legs->spec.shape.chunk_bytes = 0;
	read_supers(&survey);
	if (survey.newest && check_newest(&survey, error) < 0)
		return -1;
	for (unsigned leg = 0; survey.newest && leg < count; leg++) {
		if (judge_leg(&survey, leg, error) < 0)
			return -1;
	}
	if (place_members(&survey, error) < 0)
		return -1;
	if (survey.has_metadata && !survey.newest && legs->is_degraded && raid->sync != RAID_NOSYNC)
		return error_set(error, ERROR_DAMAGED,
				 "the RAID lacks a leg, and no leg that is left has a superblock");
	find_sync(&survey);
	if (shape_parities(&raid->shape) && legs->is_degraded && !legs->is_dirty && survey.newest &&
	    was_whole(&survey) && find_unfinished_writes(&survey, arena, error) < 0)
		return -1;
	return decide_writing(&survey, arena, error);
}
