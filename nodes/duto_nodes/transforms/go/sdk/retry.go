package duto

// Retry returns an error that makes the message wait, where any other error makes it a dead letter. Return it from
// Process or Init, as it is or wrapped. The node shows its text, and tries again in a new process after a pause.
func Retry(cause error) error { return retryError{cause} }

type retryError struct{ cause error }

func (e retryError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e retryError) Unwrap() error { return e.cause }
