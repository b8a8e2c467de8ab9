/* Before glibc 2.34, libstdc++ refers to these weakly, and a static program would leave them null.
   This makes the runtime's references strong. */
#include <pthread.h>
#include <sched.h>

extern __typeof__(pthread_key_create) __pthread_key_create; /* tells it that there are threads */

void* const thread_functions[] = {
    __pthread_key_create,    pthread_detach,       pthread_getspecific,
    pthread_key_create,      pthread_key_delete,   pthread_mutex_lock,
    pthread_mutex_timedlock, pthread_mutex_unlock, pthread_once,
    pthread_setspecific,     sched_yield};
