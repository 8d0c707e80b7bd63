/* SPDX-License-Identifier: BSD-2-Clause */
/* Wait sets and poll sets drive reliable endpoints, and report what they do. */
#include <rdma/fi_rma.h>

#include "test/msg/side.h"

#define CAPS (FI_MSG | FI_RMA | FI_RMA_EVENT)
#define KEY 5
#define LARGE MIB

/* A receiver whose objects are in both kinds of set, and a sender that nothing polls. */
struct scene {
	struct node *sender;
	struct node *receiver;
	struct fid_wait *wait;
	struct fid_poll *poll;
	struct fid_cntr *writes;
	char *out;
	char *in;
};

static void open_sets(struct scene *scene, enum fi_wait_obj wait_obj)
{
	struct node *node = scene->receiver;
	struct rig *rig = node->rig;
	struct fid_mr *mr;

	assert_ok(fi_wait_open(rig->fabric, &(struct fi_wait_attr){ wait_obj, 0 }, &scene->wait));
	rig_own(rig, scene->wait);
	node->rx = rig_cq(rig, (struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED,
						    .wait_obj = FI_WAIT_SET,
						    .wait_set = scene->wait });
	scene->writes = rig_cntr(
		rig, (struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET, .wait_set = scene->wait });
	scene->out = scratch_pattern(LARGE, 1);
	scene->in = scratch(LARGE);
	assert_ok(fi_mr_reg(rig->domain, scene->in, LARGE, FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	rig_own(rig, mr);
	assert_ok(fi_mr_bind(mr, &scene->writes->fid, FI_REMOTE_WRITE));
	assert_ok(fi_poll_open(rig->domain, &(struct fi_poll_attr){ 0 }, &scene->poll));
	rig_own(rig, scene->poll);
}

static void send_large(void *arg)
{
	const struct scene *scene = arg;

	assert_ok(fi_send(scene->sender->ep, scene->out, LARGE, NULL, PEER, NULL));
}

static void write_large(void *arg)
{
	const struct scene *scene = arg;

	assert_ok(fi_write(scene->sender->ep, scene->out, LARGE, NULL, PEER, 0, KEY, NULL));
}

static void await_polled(const struct scene *scene, const struct fid *member)
{
	uint64_t deadline = now_ms() + PATIENCE_MS;
	void *contexts[2];
	int count;

	while (!(count = fi_poll(scene->poll, contexts, 2)))
		assert_true(now_ms() < deadline);
	assert_int_equal(count, 1);
	assert_ptr_equal(contexts[0], member->context);
}

static void take_message(const struct scene *scene)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_read(scene->receiver->rx, &entry, 1), 1);
	assert_pattern(scene->in, LARGE, 1);
	memset(scene->in, 0, LARGE);
}

static void take_write(const struct scene *scene, uint64_t number)
{
	assert_int_equal(fi_cntr_read(scene->writes), number);
	assert_pattern(scene->in, LARGE, 1);
	memset(scene->in, 0, LARGE);
}

static void await_woken(struct scene *scene, void (*action)(void *arg))
{
	assert_int_equal(fi_wait(scene->wait, MOMENT_MS), -FI_ETIMEDOUT);

	pthread_t thread = rig_later(action, scene);

	assert_ok(fi_wait(scene->wait, PATIENCE_MS));
	assert_ok(pthread_join(thread, NULL));
}

static void play(struct scene *scene)
{
	struct fid *members[] = { &scene->receiver->rx->fid, &scene->writes->fid };

	for (int i = 0; i < 2; i++)
		assert_ok(
			fi_recv(scene->receiver->ep, scene->in, LARGE, NULL, FI_ADDR_UNSPEC, NULL));
	await_woken(scene, send_large);
	take_message(scene);
	await_woken(scene, write_large);
	take_write(scene, 1);

	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		assert_ok(fi_poll_add(scene->poll, members[i], 0));
	/* The earlier write is news to this set. */
	await_polled(scene, members[1]);
	send_large(scene);
	await_polled(scene, members[0]);
	take_message(scene);
	write_large(scene);
	await_polled(scene, members[1]);
	take_write(scene, 2);
	assert_int_equal(fi_close(&scene->poll->fid), -FI_EBUSY);
	assert_int_equal(fi_close(&scene->wait->fid), -FI_EBUSY);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		assert_ok(fi_poll_del(scene->poll, members[i], 0));
}

static void sets_serve_rdm_endpoints(void **state)
{
	struct scene scene = { .sender = node_open(.caps = CAPS),
			       .receiver = node_open(.caps = CAPS) };
	struct node *node = scene.receiver;

	open_sets(&scene, FI_WAIT_FD);
	rig_close_early(node->rig, node->ep);

	struct port port = rig_port(node->rig, node->tx, node->rx);
	struct sockaddr_in name = rig_name(&port);

	node->ep = port.ep;
	assert_int_equal(node_learn(scene.sender, &name), PEER);
	play(&scene);
}

static void shut_down(void *arg)
{
	const struct scene *scene = arg;

	assert_ok(fi_shutdown(scene->sender->ep, 0));
}

static void sets_serve_msg_endpoints_and_their_events(void **state)
{
	struct side *client = side_open(.caps = CAPS);
	struct side *server = side_open(.caps = CAPS);
	struct scene scene = { .sender = client->node, .receiver = server->node };

	open_sets(&scene, FI_WAIT_UNSPEC);
	server->eq = rig_eq(server->node->rig,
			    (struct fi_eq_attr){ .wait_obj = FI_WAIT_SET, .wait_set = scene.wait });
	side_listen(server);
	scene.sender->ep = side_dial(client, &server->node->name, NULL, 0);
	assert_ok(fi_wait(scene.wait, PATIENCE_MS));
	scene.receiver->ep = side_accept(server);
	assert_ok(fi_wait(scene.wait, PATIENCE_MS));
	await_event(server, FI_CONNECTED, NULL);
	await_event(client, FI_CONNECTED, NULL);
	play(&scene);
	await_woken(&scene, shut_down);
	await_event(server, FI_SHUTDOWN, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		side_test(sets_serve_rdm_endpoints),
		side_test(sets_serve_msg_endpoints_and_their_events),
	};

	return fixture_main(tests, argv);
}
