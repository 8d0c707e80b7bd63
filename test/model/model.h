/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A Cisco VIC and its kernel module, as one single-threaded process. BARs are shared memory, DMA
 * is process_vm_readv() and process_vm_writev(), and the wire is a packet socket.
 * Functions that can fail return 0 or a negative errno.
 */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include <net/ethernet.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "test/model/protocol.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#define PAGE ((uint64_t)getpagesize())
#define MILLISECOND 1000000ULL

#define INTERFACE "eth0"
#define DEVICE_NAME "usnic_0"
#define BOARD_ID 0x14d
#define MAX_VFS 64
#define QUEUES_PER_VF 6 /* of each kind */
#define MAX_FRAME (9000 + ETH_HLEN)
#define MAX_QUEUE_ENTRIES 4096
#define ENTRY_BYTES 16 /* in every ring */

enum exit_status {
	EXIT_USAGE = 2,
	EXIT_VIOLATION = 70,
	EXIT_NO_PRIVILEGE = 77,
};

enum module {
	MODULE_MAINLINE,
	MODULE_CISCO_OLD, /* maps each resource alone */
	MODULE_CISCO,	  /* and has group interrupts */
};

/* What no source settles. */
enum choice {
	CHOICE_ZERO_CHECKSUM_GOOD,
	CHOICE_FRAGMENT_CHECKSUM_GOOD,
	CHOICE_WHOLE_BAR,
	CHOICE_TURNAROUND,
	CHOICE_SHARE_VF,
	CHOICE_SLOW_STOP,
	CHOICE_ZERO_GID,
	CHOICE_COUNT,
};

struct options {
	enum module module;
	unsigned int seed, vfs;
	bool choice[CHOICE_COUNT];
	bool strict, allow_leaks, verbose;
};

enum bar_fault {
	BAR_SOUND,
	BAR_BAD_MAGIC,
	BAR_RESOURCE_OUTSIDE,
	BAR_ENDLESS_TABLE
};
enum hostility {
	HOSTILE_NONE,
	HOSTILE_INDEX,
	HOSTILE_UNPOSTED,
	HOSTILE_QUEUE,
	HOSTILE_TYPE,
	HOSTILE_LENGTH,
	HOSTILE_RANDOM,
};
enum side {
	SEND,
	RECEIVE
};

/* Injected faults in force. */
struct faults {
	enum bar_fault bar;
	enum hostility hostile[2]; /* by side; for the next completion */
	bool link_down, no_vf, stuck, limit_memlock, memlock_from_rlimit;
	uint64_t memlock;
	unsigned int corrupt, bad_fcs, drop; /* frames still to spoil */
	unsigned int fail_countdown;	     /* commands until one fails */
};

struct link {
	uint8_t mac[ETH_ALEN];
	struct in_addr address;
	int mtu;
	bool carrier;
};

struct statistics {
	uint64_t sent, received, no_buffer;
};

enum resource_type {
	RESOURCE_WQ = 1,
	RESOURCE_RQ = 2,
	RESOURCE_CQ = 3,
	RESOURCE_INTERRUPT = 10,
	RESOURCE_DEVCMD = 16,
	RESOURCE_GROUP_INTERRUPT = 35,
};

/* Every register that is used sits on a multiple of 8; the low word of an address comes first. */
typedef _Atomic uint32_t reg32;
#define REG(offset) ((offset) / sizeof(reg32))
enum {
	RING_ADDRESS = REG(0x00),
	RING_ENTRIES = REG(0x08),
	QUEUE_POSTED = REG(0x10),
	QUEUE_CQ = REG(0x18),
	QUEUE_ENABLE = REG(0x20),
	QUEUE_RUNNING = REG(0x28),
	QUEUE_FETCH = REG(0x30),
	RQ_ERROR = REG(0x48),
	WQ_ERROR = REG(0x50),
	CQ_FLOW_CONTROL = REG(0x10),
	CQ_COLOUR_ON = REG(0x18),
	CQ_TAIL = REG(0x28),
	CQ_TAIL_COLOUR = REG(0x30),
	CQ_INTERRUPT_ON = REG(0x38),
	CQ_WRITE_ENTRIES = REG(0x40),
	CQ_WRITE_MESSAGES = REG(0x48),
	CQ_INTERRUPT = REG(0x50),
	INTERRUPT_MASK_WHEN_RAISED = REG(0x18),
	INTERRUPT_MASK = REG(0x20),
	BLOCK_REGISTERS = REG(128),
};

struct vf {
	unsigned int id;
	int fd;
	uint8_t *bar;
	struct pd *pd;			    /* NULL when idle */
	unsigned int used[RESOURCE_CQ + 1]; /* by type, a bit for each index */
	struct cq *cqs[QUEUES_PER_VF];	    /* the handle behind each hardware CQ */
	unsigned int pending_interrupts;    /* a bit for each hardware CQ */
};

/* An open file on the node, and everything made through it. */
struct context {
	LIST_ENTRY(context) entry;
	LIST_HEAD(, object) objects;
	int fd;
	pid_t pid;
	int events[2]; /* ours, then the program's end; -1 before GET_CONTEXT */
	bool control, closed, exited, dead, knows_bar_head;
};

enum object_kind {
	OBJECT_QP,
	OBJECT_MR,
	OBJECT_CQ,
	OBJECT_CHANNEL,
	OBJECT_PD
};

/* The first member of each kind of object. */
struct object {
	LIST_ENTRY(object) entry;
	struct context *context;
	enum object_kind kind;
	uint32_t handle;
	unsigned int users;
};

struct pd {
	struct object object;
	LIST_HEAD(, mr) mrs;
	struct vf *reserved; /* for the group interrupt vector */
};

struct mr {
	struct object object;
	LIST_ENTRY(mr) entry;
	struct pd *pd;
	uint64_t start, end; /* whole pages */
};

struct channel {
	struct object object;
	int fd;
	ino_t inode; /* of the program's end */
};

struct cq {
	struct object object;
	uint64_t cookie;
	struct channel *channel;
};

struct ring {
	uint64_t address;
	uint32_t entries;
};

struct queue {
	struct qp *qp;
	enum side side;
	unsigned int index;
	reg32 *regs;
	bool running, failed;
	uint64_t stop_time; /* when a disable takes effect; 0 if none is under way */
	unsigned int due;   /* completions that the posted descriptors will bring */
	/* Latched at the start: */
	struct ring ring, cq_ring;
	unsigned int cq_index, fetch;
};

enum qp_state {
	QP_RESET,
	QP_INIT,
	QP_RTR,
	QP_RTS,
	QP_ERR = 6
};

struct qp {
	struct object object;
	LIST_ENTRY(qp) entry;
	struct pd *pd;
	struct vf *vf;
	uint64_t cookie;
	enum qp_state state;
	bool forced_to_error;
	struct sockaddr_in address;
	int socket; /* held while the filter lives, then -1 */
	struct queue queues[2];
	struct cq *cqs[2];
	unsigned int cq_indices[2];
};

enum event_type {
	EVENT_QP_FATAL = 1,
	EVENT_DEVICE_FATAL = 8,
	EVENT_PORT_ACTIVE = 9,
	EVENT_PORT_ERROR = 10,
	EVENT_ADDRESS_CHANGE = 18,
};

struct card {
	struct options options;
	struct faults faults;
	struct link link;
	struct statistics statistics;
	LIST_HEAD(, context) contexts;
	LIST_HEAD(, qp) qps;
	uint64_t now; /* nanoseconds, as of this pass of the main loop */
	bool vanished, violated;
};

extern struct card card;

/* report.c */
void violation(const char *format, ...) PRINTF(1); /* the program broke a rule: fails the run */
void trace(const char *format, ...) PRINTF(1);
/* Exits if the result of a call that the model cannot do without is negative. */
int must(int result, const char *what);
void *allocate(size_t size);
uint32_t random_below(uint32_t bound);
void random_fill(void *data, size_t length);

/* options.c */
/* Returns the command, and lists the events to inject in @events, which has argc elements. */
char **options_parse(int argc, char **argv, char **events);
int find_name(const char *name, const char *const *names, size_t count); /* -1 if absent */
bool parse_number(const char *text, uint64_t max, uint64_t *value);

/* inject.c */
int inject(const char *text); /* prints why it fails */
void inject_due(void);
bool inject_failure(void); /* true if the command under way has to fail */
bool inject_timer_pending(void);
void inject_describe(FILE *out);

/* sysfs.c */
void sysfs_mount(void);
void sysfs_update_link(void);
int sysfs_override(const char *name, const char *content); /* NULL content removes the file */
void sysfs_remove(void);

/* link.c */
void link_require_test_host(void);
int link_open(void); /* returns a descriptor that is readable when link_refresh() is due */
void link_refresh(void);
void link_fail_qps(void);

/* wire.c */
int wire_open(void); /* returns a descriptor that is readable when wire_receive() is due */
void wire_receive(void);
void wire_send(uint8_t *frame, size_t length, bool loop_back);
void wire_divert(int sock, bool divert); /* keeps the wire's datagrams from a kernel socket */

/* frame.c */
#define AT_ETHERTYPE offsetof(struct ether_header, ether_type)
#define AT_IP(field) (ETH_HLEN + offsetof(struct iphdr, field))
#define AT_UDP(view, field) ((view)->udp + offsetof(struct udphdr, field))
struct frame_view {
	size_t udp, end; /* offsets of the UDP header and past the IP packet */
	bool is_udp;	 /* and holds a UDP header */
	bool fragment;
};
bool frame_parse(const uint8_t *frame, size_t length, struct frame_view *view); /* IPv4? */
uint16_t frame_sum(const uint8_t *data, size_t length, uint32_t sum);
uint16_t frame_ip_sum(const uint8_t *frame, const struct frame_view *view);
uint16_t frame_udp_sum(const uint8_t *frame, const struct frame_view *view);
void frame_set_checksums(uint8_t *frame, size_t length, bool ip, bool udp);
uint16_t load_be16(const uint8_t *at);
void store_be16(uint8_t *at, uint16_t value);

/* memory.c */
int memory_read(const struct context *context, uint64_t address, void *data, size_t length);
int memory_write(const struct context *context, uint64_t address, const void *data, size_t length);
int memory_pin(struct pd *pd, uint64_t start, uint64_t length, struct mr **mr_out);
/* Through the IOMMU. False, with the violation reported, if the transfer did not happen. */
bool dma_read(struct pd *pd, const char *what, uint64_t address, void *data, size_t length);
bool dma_write(struct pd *pd, const char *what, uint64_t address, const void *data, size_t length);

/* bar.c */
struct resource_record {
	int32_t type, unused;
	uint64_t bus_address, length;
};
void bar_lay_out(void);
uint32_t bar_length(void);
uint32_t bar_head_length(void);
uint64_t bar_bus_address(const struct vf *vf);
unsigned int bar_describe(const struct vf *vf, struct resource_record *records, unsigned int room);
reg32 *bar_block(const struct vf *vf, enum resource_type type, unsigned int index);
int64_t bar_map(struct context *context, const struct request *request, int *fd);
void bar_fill_with_ones(void);
struct vf *vf_claim(struct pd *pd, unsigned int cqs); /* with room for a QP; NULL if none */
unsigned int vf_take(struct vf *vf, enum resource_type type);
void vf_release_if_idle(struct vf *vf);

/* context.c */
struct context *context_create(int fd);
void context_destroy(struct context *context);
void context_event(struct context *context, enum event_type type, uint64_t element);
void context_broadcast(enum event_type type);
void context_forget_events(struct context *context, uint64_t cookie);
int context_borrow_fd(const struct context *context, int fd); /* returns our own copy */
void *object_create(struct context *context, enum object_kind kind, size_t size);
void *object_find(struct context *context, enum object_kind kind, uint32_t handle);
void object_destroy(struct object *object);

/* verbs.c: one write() on the node. Sets *fd to a descriptor to hand over and close. */
int64_t verbs_write(struct context *context, const struct request *request, struct reply *reply,
		    int *fd);

/* qp.c */
int qp_create(struct pd *pd, struct cq *send_cq, struct cq *receive_cq, int program_socket,
	      struct qp **qp_out);
int qp_modify(struct qp *qp, unsigned int state);
void qp_force_error(struct qp *qp);
void qp_release(struct qp *qp);

/* queue.c */
struct ring ring_read(const reg32 *regs);
bool ring_is_valid(struct ring ring, uint32_t max_entries);
bool ring_is_unchanged(struct ring ring, const reg32 *regs);
void queue_init(struct queue *queue, struct qp *qp, enum side side);
void queue_switch(struct queue *queue, bool on); /* as the firmware does */
void queue_fail(struct queue *queue);
bool queue_ready(struct queue *queue);	    /* follows the registers; true if it may do DMA */
int queue_outstanding(struct queue *queue); /* posted and not fetched; -1 if it failed */
bool queue_read(struct queue *queue, unsigned int ahead, void *descriptor);
void queue_advance(struct queue *queue, unsigned int count);
const char *queue_name(const struct queue *queue); /* valid until the next call */

/* completion.c */
struct completion {
	uint16_t index, queue;
	uint32_t rss_hash;
	uint16_t bytes, vlan, checksum;
	uint8_t flags, type;
};
reg32 *completion_registers(const struct queue *queue);
/* These three return false, with the violation reported, if the queue has to fail. */
bool completion_attach(struct queue *queue);
bool completion_has_room(struct queue *queue, unsigned int entries);
bool completion_write(struct queue *queue, struct completion entry);
void completion_interrupts(struct qp *qp);

/* send.c, receive.c */
void send_posted(struct queue *wq);
bool receive_frame(uint8_t *frame, size_t length); /* false if no filter takes it */

/* server.c */
int server_open(void); /* returns a descriptor that is readable when server_work() is due */
void server_work(void);

#endif
