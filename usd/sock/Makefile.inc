libusd_internal_la_SOURCES += usd/sock/sock.h
