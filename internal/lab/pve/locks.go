package pve

import (
	"slices"
	"time"
)

// lock is an flock. holders counts shared holders, and is -1 for an exclusive one.
type lock struct {
	holders int
	queue   []*waiter
}

type waiter struct {
	shared  bool
	granted chan struct{}
}

func (l *lock) admits(next *waiter) bool { return l.holders == 0 || (l.holders > 0 && next.shared) }

func (l *lock) admit() {
	for len(l.queue) > 0 && l.admits(l.queue[0]) {
		l.holders++
		if !l.queue[0].shared {
			l.holders = -1
		}
		close(l.queue[0].granted)
		l.queue = l.queue[1:]
	}
}

// acquire returns the function that releases the lock, or nil after the time-out.
func (k *call) acquire(name string, shared bool, timeout time.Duration) func() {
	if k.locks[name] == nil {
		k.locks[name] = &lock{}
	}
	l := k.locks[name]
	me := &waiter{shared, make(chan struct{})}
	l.queue = append(l.queue, me)
	l.admit()
	if len(l.queue) > 0 {
		k.unlocked(func() {
			select {
			case <-me.granted:
			case <-time.After(timeout):
			case <-k.ctx.Done():
			}
		})
	}
	if i := slices.Index(l.queue, me); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
		l.admit()
		return nil
	}
	return func() {
		l.holders = max(l.holders-1, 0)
		l.admit()
	}
}

// lockStorage runs one change to a storage's volumes under its lock.
func (k *call) lockStorage(s *storage, change func() error) error {
	if err := s.activate(k.host); err != nil {
		return err
	}
	var release func()
	switch {
	case k.fault == faultLock:
		k.fault = faultNone
	case s.shared:
		release = k.acquireClusterLock("storage/" + s.name)
	default:
		release = k.acquire("storage/"+s.name+"/"+k.host.name, false, k.lockTimeout)
	}
	if release == nil && s.shared {
		return fail("cfs-lock 'storage-%s' error: got lock request timeout", s.name)
	} else if release == nil {
		return fail("can't lock file '/var/lock/pve-manager/pve-storage-%s' - got timeout", s.name)
	}
	defer release()
	k.spend(costVolume)
	return change()
}

// acquireClusterLock differs from an flock in that whoever finds it taken sleeps before trying again.
func (k *call) acquireClusterLock(name string) func() {
	if l := k.locks[name]; l != nil && l.holders != 0 {
		k.pause(clusterLockSleep)
	}
	release := k.acquire(name, false, k.lockTimeout-clusterLockSleep)
	if release != nil {
		k.spend(costClusterLock)
	}
	return release
}
