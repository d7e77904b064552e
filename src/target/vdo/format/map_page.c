/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "target/vdo/format/map_page.h"

#define MAJOR_VERSION 4
#define MINOR_VERSION 1
#define INITIALISED_OFFSET 32

enum vdo_page_kind vdo_page_classify(const uint8_t *page, uint64_t nonce, uint64_t pbn)
{
	if (get_le32(page) != MAJOR_VERSION || get_le32(page + 4) != MINOR_VERSION ||
	    get_le64(page + 8) != nonce || !page[INITIALISED_OFFSET])
		return VDO_PAGE_BLANK;
	return get_le64(page + 16) == pbn ? VDO_PAGE_WRITTEN : VDO_PAGE_MISPLACED;
}

void vdo_page_format(uint8_t *page, uint64_t nonce, uint64_t pbn)
{
	memset(page, 0, VDO_BLOCK_BYTES);
	put_le64(put_le64(put_le32(put_le32(page, MAJOR_VERSION), MINOR_VERSION), nonce), pbn);
	page[INITIALISED_OFFSET] = 1;
}
