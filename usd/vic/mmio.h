/* SPDX-License-Identifier: BSD-2-Clause */
/* A VIC's registers, and the barriers between them and ordinary memory. */
#ifndef USD_VIC_MMIO_H
#define USD_VIC_MMIO_H

#include <stdint.h>

/*
 * vic_to_card_barrier(): earlier stores to memory reach the card before a later register write.
 * vic_reuse_barrier(): so too, and earlier loads from a buffer end before the card refills it.
 * vic_from_card_barrier(): later loads see all that the card wrote before what was just loaded.
 */
#if defined(__x86_64__)
#define VIC_HOST_IS_SUPPORTED 1
#define vic_to_card_barrier() __asm__ volatile("sfence" ::: "memory")
#define vic_reuse_barrier() vic_to_card_barrier() /* no store overtakes a load */
#define vic_from_card_barrier() __asm__ volatile("lfence" ::: "memory")
#elif defined(__AARCH64EL__)
#define VIC_HOST_IS_SUPPORTED 1
#define vic_to_card_barrier() __asm__ volatile("dmb oshst" ::: "memory")
#define vic_reuse_barrier() __asm__ volatile("dmb osh" ::: "memory")
#define vic_from_card_barrier() __asm__ volatile("dmb oshld" ::: "memory")
#else /* the other drivers still build, and this one refuses to start */
#define VIC_HOST_IS_SUPPORTED 0
#define vic_to_card_barrier() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define vic_reuse_barrier() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define vic_from_card_barrier() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

#define VIC_BLOCK_SIZE 128   /* of one queue's registers */
#define VIC_GONE 0xffffffffU /* every register of a card that has left the bus */

enum vic_register {
	/* Every queue */
	VIC_RING_ADDRESS = 0x00,
	VIC_RING_ENTRIES = 0x08,
	/* Send and receive queues */
	VIC_POSTED_INDEX = 0x10,
	VIC_CQ_INDEX = 0x18,
	VIC_ENABLE = 0x20,
	VIC_RUNNING = 0x28,
	VIC_FETCH_INDEX = 0x30,
	VIC_WQ_ERROR_INTERRUPT = 0x40,
	VIC_WQ_ERROR_VECTOR = 0x48,
	VIC_WQ_ERROR_STATUS = 0x50,
	VIC_RQ_ERROR_INTERRUPT = 0x38,
	VIC_RQ_ERROR_VECTOR = 0x40,
	VIC_RQ_ERROR_STATUS = 0x48,
	/* Completion queues */
	VIC_CQ_FLOW_CONTROL = 0x10,
	VIC_CQ_COLOUR_ON = 0x18,
	VIC_CQ_HEAD = 0x20,
	VIC_CQ_TAIL = 0x28,
	VIC_CQ_TAIL_COLOUR = 0x30,
	VIC_CQ_INTERRUPT = 0x38,
	VIC_CQ_WRITE_ENTRIES = 0x40,
	VIC_CQ_WRITE_MESSAGES = 0x48,
	VIC_CQ_VECTOR = 0x50,
	VIC_CQ_MESSAGE_ADDRESS = 0x58,
};

/* Registers are mapped uncached, so accesses to them stay in order. */
static inline uint32_t vic_read(const void *block, enum vic_register at)
{
	return *(const volatile uint32_t *)((const char *)block + at);
}

static inline void vic_write(void *block, enum vic_register at, uint32_t value)
{
	*(volatile uint32_t *)((char *)block + at) = value;
}

static inline void vic_write_address(void *block, enum vic_register at, const void *address)
{
	volatile uint32_t *halves = (volatile uint32_t *)((char *)block + at);

	halves[0] = (uint32_t)(uintptr_t)address;
	halves[1] = (uint32_t)((uint64_t)(uintptr_t)address >> 32);
}

/* Give the card the descriptors before slot @index. */
static inline void vic_ring_doorbell(void *block, uint32_t index)
{
	vic_to_card_barrier();
	vic_write(block, VIC_POSTED_INDEX, index);
}

static inline void vic_ring_recv_doorbell(void *block, uint32_t index)
{
	vic_reuse_barrier();
	vic_write(block, VIC_POSTED_INDEX, index);
}

static inline void vic_ring_hinted_doorbell(void *block, uint64_t index_and_hint)
{
	vic_to_card_barrier();
	*(volatile uint64_t *)((char *)block + VIC_POSTED_INDEX) = index_and_hint;
}

#endif
